use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::*;
use crate::decide::limit::calendar::{Calendar, Period};

const HOUR: Period = Period::Every(Millis(3_600_000));
const DAY: Period = Period::Every(Millis::DAY);

fn moment(text: &str) -> UnixMs {
    UnixMs(text.parse::<Timestamp>().unwrap().as_millisecond() as u64)
}

#[test]
fn windows_end_on_the_local_calendar() {
    let every_hours = |hours: u64| Period::Every(Millis(hours * 3_600_000));
    for (zone, period, now, end) in [
        ("Asia/Shanghai", DAY, "2026-05-01T23:59:59.999+08", "2026-05-02T00:00+08"),
        ("Asia/Shanghai", DAY, "2026-05-02T00:00+08", "2026-05-03T00:00+08"),
        ("Asia/Kolkata", HOUR, "2026-05-02T10:10+05:30", "2026-05-02T11:00+05:30"),
        ("Europe/Berlin", DAY, "2026-03-29T00:00+01", "2026-03-30T00:00+02"),
        ("Europe/Berlin", DAY, "2026-10-25T00:00+02", "2026-10-26T00:00+01"),
        ("Europe/Berlin", HOUR, "2026-03-29T01:30+01", "2026-03-29T03:00+02"),
        ("Europe/Berlin", HOUR, "2026-10-25T01:30+02", "2026-10-25T02:00+02"),
        ("Europe/Berlin", HOUR, "2026-10-25T02:30+02", "2026-10-25T02:00+01"),
        ("Europe/Berlin", HOUR, "2026-10-25T02:00+01", "2026-10-25T03:00+01"),
        ("Europe/Berlin", every_hours(2), "2026-10-25T02:30+02", "2026-10-25T04:00+01"),
        ("Europe/Berlin", every_hours(2), "2026-03-29T01:00+01", "2026-03-29T03:00+02"),
        ("Europe/Berlin", every_hours(3), "2026-10-25T01:00+02", "2026-10-25T03:00+01"),
        // Midnight is skipped, then comes twice.
        ("America/Havana", DAY, "2024-03-09T12:00-05", "2024-03-10T01:00-04"),
        ("America/Havana", DAY, "2024-11-03T00:30-04", "2024-11-04T00:00-05"),
        ("UTC", Period::Every(Millis::WEEK), "2026-12-27T23:00Z", "2026-12-28T00:00Z"),
        ("Europe/Berlin", Period::Every(Millis::WEEK), "2026-10-19T00:00+02", "2026-10-26T00:00+01"),
        ("UTC", Period::Month, "2027-02-01T00:00Z", "2027-03-01T00:00Z"),
        ("UTC", Period::Month, "2028-02-29T12:00Z", "2028-03-01T00:00Z"),
        ("UTC", Period::Month, "2026-04-30T23:59:59.999Z", "2026-05-01T00:00Z"),
        ("Asia/Shanghai", Period::Month, "2026-12-01T00:00+08", "2027-01-01T00:00+08"),
        ("Europe/Berlin", Period::Month, "2026-03-01T00:00+01", "2026-04-01T00:00+02"),
    ] {
        let calendar = Calendar::new(TimeZone::get(zone).unwrap(), period).unwrap();
        assert_eq!(calendar.window_end(moment(now)), Ok(moment(end)), "{zone} {now}");
    }
}

#[test]
fn a_daily_quota_resets_at_local_midnight() {
    let calendar = Calendar::new(TimeZone::get("Asia/Shanghai").unwrap(), DAY).unwrap();
    let (mut key, rule) = (FakeKey::default(), rule(Limiter::Fixed(Window::Aligned(calendar)), 1, 1));
    let mut call = |time| key.call(&rule, Now::from_unix_us(moment(time).0 * 1_000)).verdict.retry;
    assert_eq!(call("2026-05-01T23:00+08"), after(0));
    assert_eq!(call("2026-05-01T23:59:59.999+08"), after(1));
    assert_eq!(call("2026-05-02T00:00+08"), after(0));
}

#[test]
fn a_window_must_fit_the_calendar() {
    for ms in [7_000, 2 * Millis::DAY.0, 2 * Millis::WEEK.0] {
        assert!(Calendar::new(TimeZone::UTC, Period::Every(Millis(ms))).is_err());
    }
}
