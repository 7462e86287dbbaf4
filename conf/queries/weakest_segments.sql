-- The segments whose recall is most surely low, on the latest day.
SELECT model, decision, segment_by, segment, n, recall, recall_lower, recall_upper
FROM metrics
WHERE evaluation = 'fraud' AND grain = 'day' AND segment_by <> 'overall' AND recall IS NOT NULL
  AND period = (SELECT max(period) FROM runs WHERE evaluation = 'fraud' AND grain = 'day' AND status = 'complete')
ORDER BY recall_upper, model, decision, segment_key
LIMIT 20
