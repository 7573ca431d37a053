-- The Nexmark queries as DuckDB views over the tables person, auction and bid.

CREATE VIEW q3 AS
SELECT name, city, state, auction.id
FROM auction JOIN person ON seller = person.id
WHERE category = 10 AND state IN ('or', 'id', 'ca');

CREATE VIEW q5 AS
SELECT (date_time // 2000 + steps) * 2000 AS window_end, auction, count(*) AS bids
FROM bid, range(1, 6) AS hop(steps)
GROUP BY window_end, auction
QUALIFY bids = max(bids) OVER (PARTITION BY window_end);

CREATE VIEW q7 AS
SELECT auction, bidder, price, date_time, extra
FROM bid
QUALIFY price = max(price) OVER (PARTITION BY date_time // 10000);

CREATE VIEW q8 AS
SELECT id, name, date_time // 10000 * 10000
FROM person
WHERE (id, date_time // 10000) IN (SELECT (seller, date_time // 10000) FROM auction);

CREATE VIEW q11 AS
WITH marked AS (
    SELECT bidder, date_time,
        coalesce(date_time - lag(date_time) OVER (PARTITION BY bidder ORDER BY date_time) >= 10000, true) AS is_first
    FROM bid
), numbered AS (
    SELECT *, sum(is_first::INT) OVER (PARTITION BY bidder ORDER BY date_time) AS number FROM marked
)
SELECT bidder, count(*), min(date_time), max(date_time) + 10000 FROM numbered GROUP BY bidder, number;

-- In the last two, ties go to the lower bid by its fields.
CREATE VIEW q18 AS
SELECT * FROM bid
QUALIFY row_number() OVER (PARTITION BY bidder, auction ORDER BY date_time DESC, price, channel, url, extra) = 1;

CREATE VIEW q19 AS
SELECT * FROM bid
QUALIFY row_number() OVER (PARTITION BY auction ORDER BY price DESC, bidder, channel, url, extra, date_time) <= 10;
