-- The boards of one window, from the archive alone. It runs in DuckDB and in Spark.
-- `views` is the archive, with eventTime as `ms`. `audit` has one row: start_ms, end_ms, min_watch_ms and k.
WITH judged AS (
  SELECT views.*,
    coalesce(watchMillis >= min_watch_ms, true) AND NOT coalesce(bot, false) AND coalesce(eligible, true) AS is_eligible
  FROM views CROSS JOIN audit
  WHERE (coalesce(watchMillis >= min_watch_ms, true) OR eligibilityVersion > 0)
    AND ms >= start_ms - 86430000 AND ms < end_ms + 86430000
),
copies AS (
  SELECT *, row_number() OVER (
    PARTITION BY eventId ORDER BY eligibilityVersion DESC, is_eligible, ms, arrivalTick, inputPartition, inputPosition
  ) AS place
  FROM judged
),
standing AS (
  SELECT * FROM copies
  WHERE is_eligible AND NOT EXISTS (
    SELECT 1 FROM copies AS better
    WHERE better.eventId = copies.eventId AND better.place < copies.place AND abs(better.ms - copies.ms) <= 86400000
  )
),
counted AS (
  SELECT videoId, region, category, ms, coalesce(delta, 1) AS n FROM standing WHERE sessionId IS NULL OR delta IS NOT NULL
  UNION ALL
  SELECT videoId, region, category, min(ms), 1 FROM standing WHERE sessionId IS NOT NULL AND delta IS NULL
  GROUP BY sessionId, videoId, region, category, floor(ms / 30000)
),
totals AS (
  SELECT region, category, videoId, sum(n) AS n, grouping(region) AS any_region, grouping(category) AS any_category
  FROM counted CROSS JOIN audit
  WHERE ms >= start_ms AND ms < end_ms
  GROUP BY GROUPING SETS ((videoId), (videoId, region), (videoId, category), (videoId, region, category))
),
ranked AS (
  SELECT region, category, row_number() OVER (PARTITION BY region, category ORDER BY n DESC, videoId) AS rank, videoId, n
  FROM totals
  WHERE n > 0 AND (any_region = 1 OR region IS NOT NULL) AND (any_category = 1 OR category IS NOT NULL)
)
SELECT region, category, rank, videoId, CAST(n AS BIGINT) AS views
FROM ranked CROSS JOIN audit
WHERE rank <= k
ORDER BY region NULLS FIRST, category NULLS FIRST, rank
