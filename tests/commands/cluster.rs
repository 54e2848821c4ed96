use crate::support::*;
use crate::waiting::queue_up;

#[test]
fn combined_commands_need_one_slot_and_waiters_follow_a_slot_that_moves() {
    let cluster = Cluster::start(false);
    let home = cluster.home_of("{t}");
    cluster.nodes[home].client().script(
        "RL.ALL {t}a 'FIXED 5 1h' {t}b 'SLIDE 5 1h' => 1 5 4 ...
        RL.RESERVE {t}r 1h {t}a 'FIXED 5 1h COST 3' {t}b 'SLIDE 5 1h' => 1 5 1 ...
        RL.SETTLE {t}r {t}a 1 {t}b 1 => 1
        RL.ALL {t}a 'FIXED 5 1h' b 'SLIDE 5 1h' => -CROSSSLOT
        RL.RESERVE r 1h {t}a 'FIXED 5 1h' => -CROSSSLOT
        RL.RESERVE {t}r 1h {t}a 'FIXED 5 1h' b 'FIXED 5 1h' => -CROSSSLOT
        RL.SETTLE {t}r a 1 => -CROSSSLOT
        RL.SETTLE {t}r {t}a 1 b 1 => -CROSSSLOT
        GET {t}a => 2
        RL.LOCK {t}lock holder 1h => 1 ...",
    );
    cluster.nodes[(home + 1) % 3].client().expect("RL.FIXED {t}a 5 1h", "-MOVED");

    for atomically in [false, cluster.migrates_atomically()] {
        let old_home = &cluster.nodes[cluster.home_of("{t}")];
        let waiters = queue_up(old_home, ["RL.LOCK {t}lock a 1h WAIT 1h", "RL.LOCK {t}lock b 1h WAIT 1h"]);
        cluster.move_slot("{t}", atomically);
        for mut waiter in waiters {
            // The module closes the connection if the server's redirection meets its own answer.
            match waiter.try_receive() {
                Ok(reply) => assert!(reply.is("-MOVED") || reply.is("-TRYAGAIN"), "{reply}"),
                Err(error) => assert!(error.is_connection_dropped(), "{error}"),
            }
        }
        old_home.client().until("DBSIZE", "0");
        cluster.nodes[cluster.home_of("{t}")].client().expect("RL.LOCK {t}lock a 1h", "0 0 0 *");
    }
}
