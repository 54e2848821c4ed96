package redisrl;

/** The parts that every lease needs. */
record Core(
    Background background, Transport transport, Retries retries, Asker asker, Names names) {}
