-- How the best threshold for each objective moves from day to day.
SELECT model, objective, period, is_feasible, threshold, precision, recall
FROM operating_points
WHERE evaluation = 'fraud' AND grain = 'day' AND segment_by = 'overall'
ORDER BY model, objective, period
