//! `RL.COMMIT ... ROWS`.

use crate::support::*;

#[test]
fn only_the_first_rows_count_as_served() {
    start().1.script(
        "RL.PAGE k 10 0 1h OWNER a => 1 ok ...
        RL.COMMIT k a ROWS 11 => -ERR ROWS must be
        RL.COMMIT k stranger ROWS 4 => 0
        RL.COMMIT k a ROWS 4 => 1
        RL.COMMIT k a ROWS 4 => 1
        RL.COMMIT k a => 1
        RL.PAGE k 10 0 1h => 0 repeat 1 4 ...
        RL.PAGE k 10 10 1h => 0 ahead 2 4 ...
        RL.PAGE k 10 4 1h OWNER b => 1 ok 1 4 ...
        RL.COMMIT k b rows 0 => 1
        RL.COMMIT k b ROWS 0 => 1
        RL.PAGE k 10 4 1h OWNER c => 1 ok 1 4 ...
        RL.COMMIT k c ROWS 10 => 1
        RL.INFO k => kind page ttl_ms ~3600000 next_offset 14 range_count 1 claim_count 0 claims [ ]
        RL.PAGE empty 10 0 1h OWNER a => 1 ok ...
        RL.COMMIT empty a ROWS 0 => 1
        RL.PAGE empty 10 0 1h => 1 ok 1 10 ...",
    );
}

#[test]
fn repeats_match_the_page_as_it_was_claimed() {
    start().1.script(
        "RL.PAGE k 10 0 1h OWNER a REPEATS 1 => 1 ok ...
        RL.COMMIT k a ROWS 4 => 1
        RL.PAGE k 4 0 1h REPEATS 1 => 0 repeat ...
        RL.PAGE k 10 0 1h OWNER b REPEATS 1 => 1 ok ...
        RL.COMMIT k b ROWS 6 => 1
        RL.PAGE k 10 0 1h REPEATS 1 => 0 repeat 1 6 ...",
    );
}

#[test]
fn rows_are_for_a_page_alone() {
    start().1.script(
        "RL.IDEM idem 1h OWNER a => 1 ...
        RL.COMMIT idem a ROWS 1 => -ERR ROWS
        RL.INFO idem => kind idem ttl_ms * status busy ...
        RL.LOCK lock a 1h => 1 ...
        RL.COMMIT lock a ROWS 1 => -WRONGTYPE
        RL.COMMIT missing a ROWS 1 => 0",
    );
}
