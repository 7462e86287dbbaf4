-- Over several days, add the counts and then divide. Never average a metric.
SELECT model, decision, segment, sum(n) AS n,
       sum(tp) / nullif(sum(tp + fp), 0) AS precision,
       sum(tp) / nullif(sum(tp + fn), 0) AS recall
FROM metrics
WHERE evaluation = 'fraud' AND grain = 'day' AND segment_by = 'channel'
GROUP BY model, decision, segment
ORDER BY model, decision, segment
