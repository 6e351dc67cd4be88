-- The number of each member's last stamped transaction, by which it notices that a
-- failover has undone one.
CREATE TABLE {stamps} (
    owner text COLLATE "C" NOT NULL,
    lane  text COLLATE "C" NOT NULL,
    stamp bigint NOT NULL,
    PRIMARY KEY (owner, lane)
);
