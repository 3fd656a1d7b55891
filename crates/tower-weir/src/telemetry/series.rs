//! Recording through each version of the `metrics` facade that is turned on.

use std::time::Duration;

/// Runs its statements for each version, which they know as `facade`. They get that version's key
/// of a series, if they name one.
macro_rules! in_each_facade {
    ($($key:ident of $series:expr,)? { $($statements:tt)* }) => {
        #[cfg(feature = "metrics-024")]
        {
            use metrics_024 as facade;
            $(let $key = &$series.key_024;)?
            $($statements)*
        }
        #[cfg(feature = "metrics-025")]
        {
            use metrics as facade;
            $(let $key = &$series.key_025;)?
            $($statements)*
        }
    };
}

/// Without a facade nothing is recorded, and no series need be made.
pub(super) const IS_ON: bool = cfg!(any(feature = "metrics-024", feature = "metrics-025"));

/// A metric's name with its labels.
///
/// It keeps keys and not counters, so a recorder that is installed late, is set for one thread, or
/// forgets idle series still gets every value.
#[derive(Debug)]
pub(super) struct Series {
    #[cfg(feature = "metrics-024")]
    key_024: metrics_024::Key,
    #[cfg(feature = "metrics-025")]
    key_025: metrics::Key,
}

#[cfg(any(feature = "metrics-024", feature = "metrics-025"))]
macro_rules! metadata {
    ($facade:ident) => {
        &const { $facade::Metadata::new(module_path!(), $facade::Level::INFO, None) }
    };
}

impl Series {
    pub(super) fn new(name: &'static str, labels: &[(&'static str, &str)]) -> Self {
        let owned: Vec<_> = labels.iter().map(|(key, value)| (*key, (*value).to_owned())).collect();
        Self {
            #[cfg(feature = "metrics-024")]
            key_024: metrics_024::Key::from_parts(name, &owned),
            #[cfg(feature = "metrics-025")]
            key_025: metrics::Key::from_parts(name, &owned),
        }
    }

    #[inline]
    pub(super) fn count(&self, more: u64) {
        in_each_facade!(key of self, {
            facade::with_recorder(|it| it.register_counter(key, metadata!(facade))).increment(more);
        });
    }

    /// Gauges are only ever set, which every exporter takes alike.
    pub(super) fn set(&self, value: f64) {
        in_each_facade!(key of self, {
            facade::with_recorder(|it| it.register_gauge(key, metadata!(facade))).set(value);
        });
    }

    pub(super) fn record(&self, time: Duration) {
        in_each_facade!(key of self, {
            facade::with_recorder(|it| it.register_histogram(key, metadata!(facade))).record(time);
        });
    }
}

/// Gives metrics their help texts.
pub(super) fn describe(
    counters: &[(&'static str, &'static str)],
    gauges: &[(&'static str, &'static str)],
    histograms: &[(&'static str, &'static str)],
) {
    in_each_facade!({
        counters.iter().for_each(|(name, help)| facade::describe_counter!(*name, *help));
        gauges.iter().for_each(|(name, help)| facade::describe_gauge!(*name, *help));
        histograms.iter().for_each(|(name, help)| facade::describe_histogram!(*name, *help));
    });
}
