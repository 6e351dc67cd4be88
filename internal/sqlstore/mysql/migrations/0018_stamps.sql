-- The number of each member's last stamped transaction, by which it notices that a
-- failover has undone one.
CREATE TABLE IF NOT EXISTS {stamps} (
    owner VARBINARY(64) NOT NULL,
    lane  VARBINARY(255) NOT NULL,
    stamp BIGINT NOT NULL,
    PRIMARY KEY (owner, lane)
) ENGINE = InnoDB;
