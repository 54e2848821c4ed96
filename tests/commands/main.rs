//! The commands, on real servers.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod admission;
mod admission_disrupted;
mod admission_order;
mod bad_input;
mod choices;
mod clock;
mod cluster;
mod concurrency;
mod controls;
mod controls_disrupted;
mod docs;
mod grain;
mod help;
mod inbox;
mod inbox_disrupted;
mod limits;
mod loading;
mod lock_controls;
mod lock_rules;
mod operations;
mod other_modules;
mod persistence;
mod priority;
mod quotas;
mod recipes;
mod repeats;
mod replication;
mod room;
mod rows;
mod scan;
mod shadow;
mod shared_keys;
mod tenants;
mod throttle;
mod top;
mod tracing;
mod unloading;
mod waiting;
mod waiting_disrupted;

/// A key of each kind, named for it, that lasts an hour.
const ONE_OF_EACH: &str = "
    RL.FIXED fixed 10 1h COST 3 => 1 ...
    RL.SLIDE slide 10 1h COST 3 => 1 ...
    RL.BUCKET bucket 3 1h COST 3 => 1 ...
    RL.FIXED ban 1 1h => 1 ...
    RL.FIXED ban 1 1h BAN 1h => 0 ...
    RL.RESERVE receipt 1h fixed 'FIXED 10 1h' => 1 ...
    RL.PAGE page 10 0 1h OWNER a LEASE 1h => 1 ...
    RL.IDEM idem 1h OWNER a => 1 ...
    RL.COMMIT idem a RESULT paid => 1
    RL.LOCK lock a 1h ID 1 => 1 ...
";
