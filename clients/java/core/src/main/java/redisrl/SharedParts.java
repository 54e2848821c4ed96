package redisrl;

/** The parts that every lease needs. */
record SharedParts(
    Background background,
    Transport transport,
    Retries retries,
    Admission admission,
    Names names) {}
