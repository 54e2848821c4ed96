//! Ranges of rows, and the set of those that were served.

use smallvec::SmallVec;

/// Rows `start` to `end - 1`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rows {
    pub start: u64,
    pub end: u64,
}

impl Rows {
    pub fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }
}

/// Sorted ranges, no two of which touch.
#[derive(Clone, Debug, Default)]
pub struct Served(SmallVec<[Rows; 2]>);

impl Served {
    pub fn ranges(&self) -> &[Rows] {
        &self.0
    }

    /// Adds a range behind all others. False if that is not where it belongs.
    pub fn push(&mut self, rows: Rows) -> bool {
        let in_order = rows.start < rows.end && self.0.last().is_none_or(|last| last.end < rows.start);
        self.0.push(rows);
        in_order
    }

    pub fn overlaps(&self, rows: Rows) -> bool {
        self.0.iter().any(|served| served.overlaps(rows))
    }

    pub fn lowest_missing(&self) -> u64 {
        self.0.first().filter(|first| first.start == 0).map_or(0, |first| first.end)
    }

    /// Adds rows of which none was served.
    pub fn insert(&mut self, mut rows: Rows) {
        let place = self.0.partition_point(|served| served.start < rows.start);
        if self.0.get(place).is_some_and(|after| after.start == rows.end) {
            rows.end = self.0.remove(place).end;
        }
        match place.checked_sub(1).and_then(|before| self.0.get_mut(before)) {
            Some(before) if before.end == rows.start => before.end = rows.end,
            _ => self.0.insert(place, rows),
        }
    }
}
