//! Quotas as the judge knows them. It works out their windows by itself, without the library.

use std::fmt;

use tower_weir::Quota;

use crate::time::{DAY, Ms, SECOND, Span, duration};

/// Midnights in 2027, in Unix milliseconds. A run is near one of them at most.
pub(super) const FEBRUARY_28: u64 = 1_803_772_800_000;
pub(super) const MARCH_1: u64 = FEBRUARY_28 + DAY;
pub(super) const MARCH_15_IN_BERLIN: u64 = MARCH_1 + 14 * DAY - BERLIN;
/// How far Berlin is ahead of UTC in winter.
const BERLIN: Ms = 3_600 * SECOND;

/// Quotas of one schedule share a bucket's count.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Schedule {
    Smooth(Ms),
    Window(Ms),
    DayInBerlin,
    Month,
    MonthFrom15thInBerlin,
    MonthFrom31st,
    /// A concurrent limit, with its lease.
    Places(Ms),
}

impl Schedule {
    pub(crate) fn period(self) -> Ms {
        match self {
            Self::Smooth(period) | Self::Window(period) | Self::Places(period) => period,
            Self::DayInBerlin => DAY,
            Self::Month | Self::MonthFrom15thInBerlin | Self::MonthFrom31st => 30 * DAY,
        }
    }

    /// Nothing refills in a run, unless a window ends. So the count can be known exactly.
    pub(crate) fn is_long(self) -> bool {
        self.period() >= DAY
    }

    pub(crate) fn is_places(self) -> bool {
        matches!(self, Self::Places(_))
    }

    pub(crate) fn is_windowed(self) -> bool {
        !matches!(self, Self::Smooth(_) | Self::Places(_))
    }

    /// Whether only the anchor or the zone differs.
    pub(crate) fn is_akin_to(self, other: Self) -> bool {
        self != other
            && self.period() == other.period()
            && self.is_windowed()
            && other.is_windowed()
    }

    /// The Unix millisecond at which the window of `now` ends.
    pub(crate) fn next_turn(self, now: u64) -> Option<u64> {
        let next_multiple = |time: u64, period: Ms| (time / period + 1) * period;
        let turn = match self {
            Self::Smooth(_) | Self::Places(_) => return None,
            Self::Window(period) => next_multiple(now, period),
            Self::DayInBerlin => next_multiple(now + BERLIN, DAY) - BERLIN,
            Self::Month => MARCH_1,
            Self::MonthFrom15thInBerlin => MARCH_15_IN_BERLIN,
            Self::MonthFrom31st => FEBRUARY_28,
        };
        (turn > now).then_some(turn)
    }

    /// How many periods' tokens come back during `span`, if Redis's clock started at `clock`.
    pub(crate) fn periods(self, span: Span, clock: u64) -> f64 {
        if !self.is_windowed() {
            return span.length() as f64 / self.period() as f64;
        }
        match self.next_turn(clock + span.from).and_then(|at| (clock + span.to).checked_sub(at)) {
            Some(after_the_first) => (1 + after_the_first / self.period()) as f64,
            None => 0.0,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Terms {
    pub(crate) schedule: Schedule,
    pub(crate) tokens: u64,
    pub(crate) burst: u64,
    pub(crate) is_counter: bool,
}

impl Terms {
    pub(super) fn new(tokens: u64, schedule: Schedule) -> Self {
        Self { schedule, tokens, burst: tokens, is_counter: false }
    }

    pub(super) fn times(self, factor: u64) -> Self {
        Self { tokens: self.tokens * factor, burst: self.burst * factor, ..self }
    }

    pub(crate) fn quota(self) -> Quota {
        let every = |period| Quota::new(self.tokens, duration(period));
        let in_berlin = |quota: Quota| quota.timezone("Europe/Berlin").expect("it is a zone");
        let month = Quota::per_month(self.tokens);
        let quota = match self.schedule {
            Schedule::Places(lease) => return Quota::concurrent(self.burst).lease(duration(lease)),
            Schedule::Smooth(period) => every(period),
            Schedule::Window(period) => every(period).windowed(),
            Schedule::DayInBerlin => in_berlin(every(DAY)),
            Schedule::Month => month,
            Schedule::MonthFrom15thInBerlin => in_berlin(month.anchor(2026, 1, 15)),
            Schedule::MonthFrom31st => month.anchor(2026, 1, 31),
        };
        if self.is_counter { quota.burst(self.burst).counter() } else { quota.burst(self.burst) }
    }
}

impl fmt::Display for Terms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{:?}", self.tokens, self.schedule)?;
        if self.burst != self.tokens {
            write!(f, " burst {}", self.burst)?;
        }
        f.write_str(if self.is_counter { " counter" } else { "" })
    }
}

impl fmt::Debug for Terms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
