CREATE TABLE pay (id INTEGER PRIMARY KEY, team TEXT, salary INTEGER, note TEXT);
WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 120000)
INSERT INTO pay SELECT n, 'team ' || (n * 7919 % 997), 30000 + n * 104729 % 90001, printf('%.40c', 'x') FROM numbers;
CREATE INDEX by_team ON pay (team, salary);
BEGIN;
UPDATE pay SET salary = salary * 2 WHERE id % 3 = 0;
ROLLBACK;
DELETE FROM pay WHERE id % 10 = 0;
SELECT team, count(*), sum(salary) FROM pay GROUP BY team ORDER BY 3 DESC, 1 LIMIT 5;
SELECT count(*) FROM pay AS one JOIN pay AS other ON other.id = one.salary WHERE other.salary > one.salary;
VACUUM;
PRAGMA integrity_check;
