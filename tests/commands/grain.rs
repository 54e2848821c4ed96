//! `RL.SLIDE ... GRAIN`.

use crate::support::*;

#[test]
fn a_hit_leaves_at_the_first_multiple_of_the_grain_after_its_window() {
    let (_server, mut client) = start();
    for (call, grain_ms) in [
        ("RL.SLIDE k 1 1h GRAIN 7m", 420_000),
        ("RL.SLIDE k 1 1h grain 1h", 3_600_000),
        ("RL.ALL k 'SLIDE 1 1h GRAIN 7m'", 420_000),
        ("RL.RESERVE r 1h k 'SLIDE 1 1h GRAIN 1ms'", 1),
    ] {
        client.run("FLUSHALL");
        let before_ms = client.now_ms();
        let reset_after_ms = client.expect(call, "1 1 0 0 ...").number(4);
        let [earliest, latest] = [before_ms, client.now_ms()]
            .map(|now_ms| (now_ms as u64 + 3_600_000).next_multiple_of(grain_ms) as i64);
        let leaves_at_ms = client.run("PEXPIRETIME k").number(0);
        assert!((earliest..=latest).contains(&leaves_at_ms) && leaves_at_ms % grain_ms as i64 == 0, "{call}");
        assert!((before_ms..=client.now_ms()).contains(&(leaves_at_ms - reset_after_ms)), "{call}");
        client.expect("RL.SLIDE k 1 1h GRAIN 7m", &format!("0 1 0 ~{reset_after_ms} ~{reset_after_ms}"));
    }
}

#[test]
fn a_log_has_one_entry_for_each_grain_and_admits_no_more_for_it() {
    let (_server, mut client) = start();
    let (started_ms, mut admitted) = (client.now_ms(), 0);
    eventually("several windows have passed", || {
        let replies = client.pipeline(["RL.SLIDE k 9999 100ms GRAIN 30ms", "RL.INFO k"]);
        assert!(replies[1].field("entries").unwrap_or(0) <= 5, "{}", replies[1]);
        admitted += client.run("RL.SLIDE few 3 100ms GRAIN 30ms").number(0);
        client.now_ms() > started_ms + 350
    });
    assert!((1..=3 * ((client.now_ms() - started_ms) / 100 + 1)).contains(&admitted), "{admitted}");
}

#[test]
fn a_refund_comes_off_an_entry_that_several_hits_share() {
    start().1.script(
        "RL.RESERVE a 1h k 'SLIDE 10 1d GRAIN 1d COST 4' => 1 10 6 ...
        RL.RESERVE b 1h k 'SLIDE 10 1d GRAIN 1d COST 4' => 1 10 2 ...
        RL.SETTLE a k 1 => 1
        RL.SETTLE b k 6 => 1
        RL.SLIDE k 10 1d PEEK => 1 10 3 0 *",
    );
}
