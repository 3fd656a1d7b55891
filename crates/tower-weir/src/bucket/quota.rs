//! How many tokens a bucket holds and how fast they come back.

use std::time::Duration;

use super::{Amount, Calendar, Date, Length, MILLION, Micros, Zone};

/// What stands for a month where one length is needed.
const MONTH: Micros = Micros::DAY.times(30);
const WEEK: Micros = Micros::DAY.times(7);
pub(super) const USUAL_LEASE: Micros = Micros::SECOND.times(30);
/// What a [counter](Quota::counter) gets back when its window ends: more than any debt.
/// So stores need know nothing of counters.
const EVERYTHING: u64 = (1 << 48) - 1;

/// A rate and a burst: a bucket of `burst` tokens that refills at the rate.
///
/// ```
/// use tower_weir::Quota;
///
/// let quota = Quota::per_second(10).burst(20); // ten a second, twenty at once
/// assert_eq!("10/s".parse::<Quota>()?.burst(20), quota);
/// # Ok::<(), tower_weir::ConfigError>(())
/// ```
///
/// A bucket starts full, so `100/min` lets 199 requests through in the first
/// minute: the burst and a minute's refill. See [`windowed`](Self::windowed)
/// and [`at_most`](Self::at_most) if that is not what you want.
///
/// # Range
///
/// The period is from 1 ms to 366 days, the rate at most 10⁹ a second, tokens
/// a period and burst at most 10¹², and an empty bucket refills within ten
/// years. A rate of 0 blocks everything. A rate has no lease, and a concurrent quota has no
/// burst, window or calendar. Parsing, [`Bucket::new`] and
/// [`PolicyBuilder::build`] refuse any other quota. Where no error can be
/// returned ([`RateLimitLayer::new`], [`Limit::quota_from`]) it is lowered into
/// the range.
///
/// [`Bucket::new`]: crate::Bucket::new
/// [`PolicyBuilder::build`]: crate::PolicyBuilder::build
/// [`RateLimitLayer::new`]: crate::RateLimitLayer::new
/// [`Limit::quota_from`]: crate::Limit::quota_from
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[must_use]
pub struct Quota {
    pub(crate) tokens: u64,
    pub(crate) period: Micros,
    pub(crate) burst: u64,
    pub(crate) refill: Refill,
    pub(crate) units: Units,
    // Of a calendar. They are not inside `Refill`, where they would make every quota larger.
    pub(crate) anchor: Date,
    pub(crate) zone: Zone,
}

/// The months in a quota's period, and whether its tokens are money. They share a byte, since a
/// second one would make every quota a quarter larger.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Units(u8);

impl Units {
    const MONEY: u8 = 1 << 7;

    const fn of_months(months: u8) -> Self {
        Self(if months < Self::MONEY { months } else { Self::MONEY - 1 })
    }
}

/// How tokens come back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Refill {
    Smooth,
    /// All at once, each period from the epoch.
    Window,
    /// All at once, at midnights of a [`Calendar`].
    Calendar,
    /// Each when its request ends. The period is the lease.
    Places,
    /// A rate that was given a lease. It is no valid quota.
    LeasedRate,
    /// The same for a window or a calendar.
    LeasedWindow,
    /// Places that were given a window or a calendar. It is no valid quota.
    WindowedPlaces,
}

impl Quota {
    /// `tokens` every `period`, with a burst of `tokens`.
    pub const fn new(tokens: u64, period: Duration) -> Self {
        Self::every(tokens, Micros::of(period))
    }

    /// `tokens` a second, with a burst of `tokens`.
    pub const fn per_second(tokens: u64) -> Self {
        Self::every(tokens, Micros::SECOND)
    }

    /// `tokens` a minute, with a burst of `tokens`.
    pub const fn per_minute(tokens: u64) -> Self {
        Self::every(tokens, Micros::MINUTE)
    }

    /// `tokens` an hour, with a burst of `tokens`.
    pub const fn per_hour(tokens: u64) -> Self {
        Self::every(tokens, Micros::HOUR)
    }

    /// `tokens` a day, with a burst of `tokens`.
    pub const fn per_day(tokens: u64) -> Self {
        Self::every(tokens, Micros::DAY)
    }

    /// `tokens` in each calendar month. They all come back at midnight UTC on the first,
    /// unless an [`anchor`](Self::anchor) or a time zone says otherwise.
    pub const fn per_month(tokens: u64) -> Self {
        Self::every_months(tokens, 1)
    }

    /// No rate, but at most this many requests in flight, a million at most.
    ///
    /// A request takes one place, whatever its cost. Behind a
    /// layer it keeps the place until its response's body has ended or is dropped; see
    /// [`Places`](crate::Places) for WebSockets. Elsewhere the [`Decision`](crate::Decision)
    /// or [`Verdict`](crate::Verdict) is the guard, so keep it until the work is done:
    ///
    /// ```
    /// use tower_weir::{Bucket, Identity, Limiter, Quota};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), tower_weir::ConfigError> {
    /// # let limiter = Limiter::in_memory();
    /// let exports = Bucket::new("exports", Identity::new("ada"), Quota::concurrent(1))?;
    /// let place = limiter.check(&exports, 1).await;
    /// assert!(place.is_allowed());
    /// assert!(!limiter.check(&exports, 1).await.is_allowed());
    /// drop(place);
    /// assert!(limiter.check(&exports, 1).await.is_allowed());
    /// # Ok(()) }
    /// ```
    ///
    /// Charges, refunds, reservations and pauses do nothing to places.
    pub const fn concurrent(places: u64) -> Self {
        Self { refill: Refill::Places, ..Self::every(places, USUAL_LEASE) }
    }

    /// Never more than `tokens` in any `window`, wherever it starts: for
    /// someone else's hard cap.
    ///
    /// A tenth of `tokens` is the burst, and so the most that one request can cost. For more, use
    /// [`at_most_with_burst`](Self::at_most_with_burst). The rest is spread over the window
    /// plus 5%, since the other side counts on arrival and delays vary.
    /// Calling [`burst`](Self::burst) or [`windowed`](Self::windowed) on the
    /// result gives up the promise.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tower_weir::Quota;
    /// let vendor = Quota::at_most(100, Duration::from_secs(60));
    /// assert_eq!(vendor.capacity(), 10); // the rest comes at an even pace
    /// ```
    pub const fn at_most(tokens: u64, window: Duration) -> Self {
        Self::at_most_with_burst(tokens, window, tokens.div_ceil(10))
    }

    /// As [`at_most`](Self::at_most), with a burst of your choice, from 1 to `tokens - 1`. What the
    /// burst gains, the pace loses, so choose the largest cost that you have.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tower_weir::Quota;
    /// let vendor = Quota::at_most_with_burst(30_000, Duration::from_secs(60), 4_000);
    /// assert_eq!((vendor.capacity(), vendor.tokens()), (4_000, 26_000));
    /// ```
    pub const fn at_most_with_burst(tokens: u64, window: Duration, burst: u64) -> Self {
        let window = Micros::of(window).0;
        let period = Micros(window.saturating_add(window / 20));
        let burst = match burst {
            _ if tokens < 2 => return Self::every(tokens, period),
            0 => 1,
            _ if burst >= tokens => tokens - 1,
            _ => burst,
        };
        Self::every(tokens - burst, period).burst(burst)
    }

    pub(crate) const fn every(tokens: u64, period: Micros) -> Self {
        let (refill, anchor, zone) = (Refill::Smooth, Date::EPOCH, Zone::UTC);
        Self { tokens, period, burst: tokens, refill, units: Units(0), anchor, zone }
    }

    pub(super) const fn every_months(tokens: u64, months: u8) -> Self {
        let units = Units::of_months(months);
        Self { refill: Refill::Calendar, units, ..Self::every(tokens, MONTH.times(months as u64)) }
    }

    /// Sets how many tokens the bucket holds. With a rate of 0 it holds none.
    ///
    /// ```
    /// # use tower_weir::Quota;
    /// let api = Quota::per_second(10).burst(50); // 50 at once, and then 10 a second
    /// assert_eq!((api.capacity(), api.tokens()), (50, 10));
    /// ```
    pub const fn burst(mut self, burst: u64) -> Self {
        if self.tokens > 0 {
            self.burst = if self.is_money() { burst.saturating_mul(MILLION) } else { burst };
        }
        self
    }

    /// Takes its numbers as money, which a limit that [meters the price](crate::Limit::meter) does
    /// by itself. Its tokens are then millionths of the currency, so it can be a million at most.
    ///
    /// ```
    /// # use tower_weir::Quota;
    /// let budget = Quota::per_day(5).money();
    /// assert_eq!((budget.tokens(), budget.amount(1_500).to_string()), (5_000_000, "0.0015".into()));
    /// assert_eq!("2.50/day, money".parse::<Quota>()?.tokens(), 2_500_000);
    /// # Ok::<(), tower_weir::ConfigError>(())
    /// ```
    pub const fn money(self) -> Self {
        if self.is_money() || self.is_concurrent() {
            return self;
        }
        let tokens =
            if self.is_counter() { self.tokens } else { self.tokens.saturating_mul(MILLION) };
        Self { tokens, burst: self.burst.saturating_mul(MILLION), ..self }.in_millionths()
    }

    /// The same for numbers that are millionths already.
    pub(super) const fn in_millionths(self) -> Self {
        Self { units: Units(self.units.0 | Units::MONEY), ..self }
    }

    /// Whether its tokens are [money](Self::money).
    pub const fn is_money(&self) -> bool {
        self.units.0 & Units::MONEY != 0
    }

    /// So many of its tokens, such as a decision's [`remaining`](crate::Decision::remaining), to show to people.
    pub fn amount(&self, tokens: u64) -> Amount {
        Amount::of_count(tokens, self.is_money())
    }

    /// 0 unless the period is given in months.
    pub(crate) const fn months(&self) -> u8 {
        self.units.0 & !Units::MONEY
    }

    /// Sets how long the [places](Self::concurrent) of an instance that has crashed stay
    /// taken: from a second to a day, and 30 s by default. A live one renews its leases, so
    /// requests may last any time. A rate with a lease is [refused](Quota#range).
    pub const fn lease(mut self, lease: Duration) -> Self {
        match self.refill {
            Refill::Places | Refill::WindowedPlaces => self.period = Micros::of(lease),
            Refill::Smooth | Refill::LeasedRate => self.refill = Refill::LeasedRate,
            _ => self.refill = Refill::LeasedWindow,
        }
        self
    }

    /// Refills a period's tokens all at once, when the period ends. Periods
    /// count from the Unix epoch, so a day ends at midnight UTC.
    ///
    /// ```
    /// # use tower_weir::Quota;
    /// let daily = Quota::per_day(1_000).windowed(); // full again at midnight UTC
    /// assert!(daily.is_windowed());
    /// ```
    pub const fn windowed(mut self) -> Self {
        self.refill = match self.refill {
            Refill::Smooth => Refill::Window,
            Refill::LeasedRate => Refill::LeasedWindow,
            Refill::Places => Refill::WindowedPlaces,
            other => other,
        };
        self
    }

    /// Makes it a fixed-window counter, as other limiters keep: denied requests count too, and
    /// each window starts from nothing, however much was charged to the last. The burst is the
    /// count that a window allows.
    ///
    /// Another instance may take a round trip to learn of a denied request that cost more than
    /// was left, and admit smaller ones meanwhile.
    ///
    /// ```
    /// use tower_weir::{Bucket, Identity, Limiter, Quota};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), tower_weir::ConfigError> {
    /// # let limiter = Limiter::in_memory();
    /// let hits = Bucket::new("hits", Identity::global(), Quota::per_month(10).counter())?;
    /// assert!(!limiter.check(&hits, 11).await.is_allowed());
    /// assert!(!limiter.check(&hits, 1).await.is_allowed());
    /// # Ok(()) }
    /// ```
    pub const fn counter(self) -> Self {
        let windowed = self.windowed();
        if windowed.is_windowed() { Self { tokens: EVERYTHING, ..windowed } } else { windowed }
    }

    /// Makes it windowed, with one window starting on this date: a billing day. In a
    /// month that has no such day, the window starts on the last.
    ///
    /// The period must be whole days or months, and the date a real one from 1970 to 2099.
    ///
    /// ```
    /// use tower_weir::Quota;
    ///
    /// // Windows start on 28 February, 31 March, 30 April, and so on.
    /// let quota = Quota::per_month(1_000).anchor(2026, 1, 31);
    /// assert_eq!("1000/month, anchor 2026-01-31".parse(), Ok(quota));
    /// ```
    pub const fn anchor(mut self, year: u16, month: u8, day: u8) -> Self {
        self.anchor = Date { year, month, day };
        self.on_a_calendar()
    }

    /// Makes it windowed, with windows that start at midnight in this zone. A day may then
    /// have 23 or 25 hours. A week starts on Monday, unless it has an [`anchor`](Self::anchor).
    ///
    /// ```
    /// let quota = tower_weir::Quota::per_day(1_000).timezone("Europe/Berlin")?;
    /// # Ok::<(), tower_weir::ConfigError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If that is no IANA name, or the period is not whole days or months.
    #[cfg(feature = "timezones")]
    pub fn timezone(self, name: &str) -> Result<Self, crate::ConfigError> {
        let quota = self.in_zone(Zone::named(name)?);
        quota.validate_calendar()?;
        Ok(quota)
    }

    pub(crate) fn in_zone(self, zone: Zone) -> Self {
        let anchor =
            if self.refill == Refill::Calendar { self.anchor } else { self.usual_anchor() };
        Self { anchor, zone, ..self }.on_a_calendar()
    }

    const fn on_a_calendar(self) -> Self {
        let windowed = self.windowed();
        if windowed.is_windowed() {
            Self { refill: Refill::Calendar, ..windowed }
        } else {
            windowed
        }
    }

    pub(crate) fn usual_anchor(&self) -> Date {
        let is_weeks = self.months() == 0 && self.period.0.is_multiple_of(WEEK.0);
        if is_weeks { Date::FIRST_MONDAY } else { Date::EPOCH }
    }

    #[inline]
    pub(crate) fn calendar(&self) -> Option<Calendar> {
        if self.refill != Refill::Calendar {
            return None;
        }
        let length = match self.months() {
            0 => Length::Days((self.period.0 / Micros::DAY.0) as i64),
            months => Length::Months(months.into()),
        };
        Some(Calendar { length, anchor: self.anchor, zone: self.zone })
    }

    /// The tokens that come back every [`period`](Self::period).
    pub const fn tokens(&self) -> u64 {
        if self.is_counter() { self.burst } else { self.tokens }
    }

    /// The time in which [`tokens`](Self::tokens) come back. A month is given as 30 days.
    pub const fn period(&self) -> Duration {
        self.period.to_duration()
    }

    /// The burst: the tokens in a full bucket.
    pub const fn capacity(&self) -> u64 {
        self.burst
    }

    /// Whether tokens come back all at once.
    pub const fn is_windowed(&self) -> bool {
        matches!(self.refill, Refill::Window | Refill::Calendar)
    }

    #[inline]
    /// Whether it is a [counter](Self::counter), in which denied requests count too.
    #[doc(hidden)]
    pub const fn is_counter(&self) -> bool {
        self.tokens == EVERYTHING && self.is_windowed()
    }

    /// The same as a plain windowed quota, if it is a counter.
    pub(crate) fn without_counting(self) -> Self {
        Self { tokens: self.tokens(), ..self }
    }

    /// Whether it counts requests [in flight](Self::concurrent). Its period is then the lease.
    #[inline]
    pub const fn is_concurrent(&self) -> bool {
        matches!(self.refill, Refill::Places)
    }
}
