//! One line on standard error that shows that a long walk is alive. It appears only on a terminal.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

const DRAW_EVERY: Duration = Duration::from_millis(250);
const CLEAR_LINE: &str = "\r\x1b[K";

pub struct Progress {
    primary: usize,
    primary_count: usize,
    started_at: Instant,
    drawn_at: Instant,
    is_visible: bool,
}

impl Progress {
    pub fn new(primary_count: usize) -> Self {
        let now = Instant::now();
        Self { primary: 0, primary_count, started_at: now, drawn_at: now, is_visible: false }
    }

    pub fn next_primary(&mut self) {
        self.primary = self.primary.saturating_add(1);
    }

    pub fn show(&mut self, keys_found: usize) {
        if self.drawn_at.elapsed() < DRAW_EVERY || !io::stderr().is_terminal() {
            return;
        }
        let place = format!("primary {} of {}", self.primary, self.primary_count);
        let seconds = self.started_at.elapsed().as_secs();
        let _ = write!(io::stderr(), "{CLEAR_LINE}Walking {place}: {keys_found} keys found in {seconds} s");
        self.drawn_at = Instant::now();
        self.is_visible = true;
    }

    pub fn clear(&mut self) {
        if self.is_visible {
            let _ = write!(io::stderr(), "{CLEAR_LINE}");
            self.is_visible = false;
        }
    }
}
