//! This part handles one event at a time: a command, a timer or a disconnection.
//!
//! - `state`: all that is kept between events, and what is due next. `turn` says how much is done at once.
//! - `host`: the way to keys, timers and clients.
//! - `step`: one decision of one waiting call.
//! - `serving`: the `Service`, which runs an event and serves the queues that it has touched.
//! - `arrivals` and `timers`: the events that take several steps.

pub mod arrivals;
mod counts;
mod host;
mod serving;
mod state;
mod step;
pub mod timers;
mod turn;

pub use host::{Effects, Host, Keys};
pub use serving::Service;
pub use state::{State, Writes};
pub use turn::Alarm;
