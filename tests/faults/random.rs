//! Random commands, mixed with plain writes to the same keys. `RL_COMMANDS` is how many.

use fastrand::Rng;

use crate::support::*;

/// A word in lower case stands for one of its choices.
const CALLS: [&str; 54] = [
    "RL.FIXED fixed n span option",
    "RL.FIXED fixed n 1d ALIGN Europe/Berlin option",
    "RL.SLIDE slide 999 span option",
    "RL.SLIDE slide 999 span",
    "RL.SLIDE slide n span option",
    "RL.BUCKET bucket n span option",
    "RL.BUCKET bucket n span BURST n MAXDELAY span",
    "RL.ALL fixed 'FIXED 999 1h' slide 'SLIDE 999 1h' bucket 'BUCKET 999 1h'",
    "RL.RESERVE receipt span fixed 'FIXED 999 1h COST 5' slide 'SLIDE 999 1h COST 5' bucket 'BUCKET 999 1h COST 5'",
    "RL.SETTLE receipt fixed n slide n bucket n",
    "RL.FIXED fixed n span WAIT pause",
    "RL.SLIDE slide n span WAIT pause option",
    "RL.BUCKET bucket n span WAIT pause",
    "RL.ALL fixed 'FIXED 3 2ms WAIT 3ms' bucket 'BUCKET 1 2ms WAIT 3ms' slide 'SLIDE 999 1h'",
    "RL.RESERVE name span lock 'LOCK 2ms WAIT 1ms' bucket 'BUCKET 1 2ms WAIT 3ms'",
    "RL.RESERVE name span lock 'LOCK 1h PERMITS 3' fixed 'FIXED 999 1h COST 5'",
    "RL.RESERVE name span lock 'LOCK 1h PERMITS 3 CHOICE a' fixed 'FIXED 9 2ms CHOICE b' 'WAIT 3ms'",
    "RL.ALL slide 'SLIDE 9 3ms TENANT a' fixed 'FIXED 1 2ms CHOICE a' bucket 'BUCKET 1 2ms CHOICE b' 'WAIT 3ms'",
    "RL.BUCKET bucket n span WAIT pause TENANT name WEIGHT n INBOX name n",
    "RL.SETTLE name lock 0 fixed n",
    "RL.SETTLE name lock n",
    "CL.THROTTLE throttle n n 60 n",
    "RL.LOCK lock name span ID name",
    "RL.LOCK lock name span PERMITS 3",
    "RL.LOCK lock name span SHARED",
    "RL.IDEM idem span OWNER name LEASE span",
    "RL.IDEM idem span OWNER name LEASE span TAKEOVER",
    "RL.IDEM idem span FINGERPRINT name",
    "RL.PAGE page n n span OWNER name LEASE span ANYORDER",
    "RL.PAGE page n n span REPEATS n",
    "RL.EXTEND lease name span",
    "RL.RELEASE lease name",
    "RL.RELEASE lock name ID name",
    "RL.COMMIT lease name",
    "RL.COMMIT idem name RESULT name",
    "RL.COMMIT page name ROWS n",
    "RL.SLIDE slide 999 1h GRAIN span option",
    "RL.RESERVE receipt span fixed 'FIXED 3 1h SHADOW' slide 'SLIDE 999 1h GRAIN 2ms' bucket 'BUCKET 3 1h SHADOW'",
    "RL.BAN limiter span",
    "RL.UNBAN limiter",
    "RL.UNBAN any",
    "RL.OVERRIDE limiter n span",
    "RL.OVERRIDE limiter OFF",
    "RL.TOP COUNT n",
    "RL.SCAN n COUNT n",
    "RL.SCAN 0 MATCH any",
    "RL.HELP any",
    "RL.INFO any",
    "DEL any",
    "PERSIST any",
    "RENAME any any",
    "SET any n",
    "APPEND any n",
    "SETRANGE any place n",
];
const KEYS: [&str; 8] = ["fixed", "slide", "bucket", "receipt", "throttle", "lock", "idem", "page"];

fn random_call(random: &mut Rng) -> Vec<String> {
    // The last four mostly damage a key, so they are rare enough for state to build up.
    let choices = if random.u8(..10) == 0 { &CALLS[..] } else { &CALLS[..CALLS.len() - 4] };
    let mut words = Vec::new();
    for word in shlex::split(random.choice(choices).unwrap()).unwrap() {
        let choices = match word.as_str() {
            _ if !words.is_empty() && random.u8(..100) == 0 => {
                "-1|inf|一|\0|\r\n||fixed|lock|PEEK|9007199254740992"
            }
            "n" => "0|1|1|2|3|5|10|40|10001|9007199254740991",
            "span" => "1ms|3ms|0.02|1h|1h|3650d",
            "pause" => "0|1ms|3ms",
            "option" => "COST 0|COST 3|COST 9007199254740991 FORCE|PEEK|FORCE|BAN 5ms|SHADOW",
            "name" => "a|b|c",
            "place" => "0|3|4|9|13|20|33|40|64|300",
            "limiter" => "fixed|slide|bucket",
            "lease" => "lock|idem|page",
            "any" => &KEYS.join("|"),
            _ => {
                words.push(word);
                continue;
            }
        };
        words.extend(
            random.choice(choices.split('|').collect::<Vec<_>>()).unwrap().split(' ').map(String::from),
        );
    }
    words
}

#[test]
fn random_commands_harm_nothing_and_the_replica_ends_equal() {
    let (primary, mut client) = start_with("rl.cl-throttle yes");
    let replica = primary.replica(Server::without_module);
    let (seed, commands) = (scale("RL_SEED", 1), scale("RL_COMMANDS", 30_000));
    let (mut random, mut granted) = (Rng::with_seed(seed), 0);
    for batch in 0..commands / 100 {
        let calls: Vec<_> = (0..100).map(|_| random_call(&mut random)).collect();
        client.send_all(&calls).unwrap();
        for call in &calls {
            let reply = client.receive();
            assert!(!reply.is("-ERR internal"), "RL_SEED={seed}: {call:?}");
            granted += u64::from(reply.0.len() > 3 && reply.is("1 ..."));
        }
        if batch % 5 == 4 {
            primary.assert_copied_to(&replica);
        }
    }
    assert!(granted > commands / 10, "only {granted} calls were allowed");
    assert_eq!(client.info("rl_caught_panics"), "0");
}
