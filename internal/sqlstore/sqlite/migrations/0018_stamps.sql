-- The number of each member's last stamped transaction, by which it notices that a
-- failover has undone one.
CREATE TABLE {stamps} (
    owner TEXT NOT NULL,
    lane  TEXT NOT NULL,
    stamp INTEGER NOT NULL,
    PRIMARY KEY (owner, lane)
) WITHOUT ROWID;
