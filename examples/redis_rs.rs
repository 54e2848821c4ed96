//! The five commands through the `redis` crate alone. Run it twice to see them refuse.

use std::error::Error;

use redis::cmd;
use uuid::Uuid;

fn main() -> Result<(), Box<dyn Error>> {
    let url = std::env::var("REDIS_URL").unwrap_or("redis://127.0.0.1:6379".into());
    let redis = &mut redis::Client::open(url)?.get_connection()?;

    for (command, key) in [("RL.FIXED", "rate:fixed:ann"), ("RL.SLIDE", "rate:slide:ann")] {
        match cmd(command).arg((key, 1, "1m")).query::<[i64; 5]>(redis)? {
            [1, _, remaining, ..] => println!("{command} allowed, {remaining} left"),
            [.., retry_after_ms, _] => println!("{command} refused for {retry_after_ms} ms"),
        }
    }

    // Each attempt makes up its owner before the call, so a resent call has no second effect.
    let owner = &Uuid::new_v4().to_string();
    let (allowed, status, ..): (bool, String, u64, u64, i64, u64) =
        cmd("RL.PAGE").arg(("export:ann", 100, 0, "1h", "MAXLIMIT", 500, "OWNER", owner)).query(redis)?;
    println!("RL.PAGE {status}");
    if allowed {
        // Fetch the rows here. If that fails, send RL.RELEASE instead.
        cmd("RL.COMMIT").arg(("export:ann", owner)).exec(redis)?;
    }

    let owner = &Uuid::new_v4().to_string();
    let (proceed, status, _, _, mut result): (bool, String, u64, i64, Option<String>) =
        cmd("RL.IDEM").arg(("pay:42", "1d", "FINGERPRINT", "9.99 EUR", "OWNER", owner)).query(redis)?;
    if proceed {
        result = Some("charged".into()); // Take the payment here. If that fails, send RL.RELEASE instead.
        if !cmd("RL.COMMIT").arg(("pay:42", owner, "RESULT", &result)).query::<bool>(redis)? {
            return Err("the lease ran out, and another worker took over".into());
        }
    }
    println!("RL.IDEM {status} {}", result.unwrap_or_default());

    let (owner, hold) = (&Uuid::new_v4().to_string(), &Uuid::new_v4().to_string());
    let grant: [u64; 4] =
        cmd("RL.LOCK").arg(("job:report", owner, "30s", "ID", hold, "WAIT", "2s")).query(redis)?;
    if let [1, fence, ..] = grant {
        println!("RL.LOCK held, with fence {fence}");
        cmd("RL.RELEASE").arg(("job:report", owner, "ID", hold)).exec(redis)?;
    }
    Ok(())
}
