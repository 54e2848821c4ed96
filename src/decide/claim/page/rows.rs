//! An export remembers the rows that it has served as a set of ranges.

use smallvec::SmallVec;

/// The row at `end` is not included.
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

/// The ranges are sorted, and no two of them touch.
#[derive(Clone, Debug, Default)]
pub struct Served(SmallVec<[Rows; 2]>);

impl Served {
    pub fn ranges(&self) -> &[Rows] {
        &self.0
    }

    /// Adds a range behind all others, and says whether that is where it belongs.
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

    /// Adds rows, and joins them with every range that they touch or overlap.
    #[inline]
    pub fn insert(&mut self, rows: Rows) {
        let first = self.0.partition_point(|served| served.end < rows.start);
        let touched = self.0.iter().skip(first).take_while(|served| served.start <= rows.end);
        let (count, end) = touched
            .fold((0usize, rows.end), |(count, end), served| (count.saturating_add(1), end.max(served.end)));
        if count > 0
            && let Some(joined) = self.0.get_mut(first)
        {
            *joined = Rows { start: joined.start.min(rows.start), end };
        } else if rows.start < rows.end {
            self.0.insert(first, rows);
        }
        if count > 1 {
            self.0.drain(first.saturating_add(1)..first.saturating_add(count));
        }
    }
}
