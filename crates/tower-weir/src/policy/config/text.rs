//! Values that are written as strings. Each is checked as it is read, so that an
//! error has a place in the file, and prints in one canonical spelling.

use std::{fmt, marker::PhantomData, ops::Deref};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, IntoDeserializer, SeqAccess, Visitor, value::SeqAccessDeserializer},
};

use crate::policy::without_secrets;

/// A value that is written as a string.
pub(super) trait Value: Sized {
    /// For the message when something else is there.
    const EXAMPLE: &str;
    fn parse(text: &str) -> Result<Self, String>;
    fn print(&self) -> String;
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Text<T>(pub(super) T);

impl<T: Value> fmt::Display for Text<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.print())
    }
}

impl<T: Value> Serialize for Text<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de, T: Value> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TextVisitor<T>(PhantomData<T>);
        impl<T: Value> Visitor<'_> for TextVisitor<T> {
            type Value = Text<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "a string such as {:?}", T::EXAMPLE)
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Text<T>, E> {
                let refused = |cause: String| E::custom(without_secrets(&cause, text));
                T::parse(text.trim()).map(Text).map_err(refused)
            }

            fn visit_i64<E: de::Error>(self, number: i64) -> Result<Text<T>, E> {
                self.visit_str(&number.to_string())
            }

            fn visit_u64<E: de::Error>(self, number: u64) -> Result<Text<T>, E> {
                self.visit_str(&number.to_string())
            }
        }
        // A format that people do not write may not be able to say what comes next.
        match deserializer.is_human_readable() {
            true => deserializer.deserialize_any(TextVisitor(PhantomData)),
            false => deserializer.deserialize_str(TextVisitor(PhantomData)),
        }
    }
}

/// A list, or a lone string that stands for a list of one.
#[derive(Clone, PartialEq, Serialize)]
#[serde(transparent)]
pub(super) struct List<T>(pub(super) Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Value> List<Text<T>> {
    pub(super) fn texts(&self) -> impl Iterator<Item = String> {
        self.iter().map(Text::to_string)
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct ListVisitor<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>> Visitor<'de> for ListVisitor<T> {
            type Value = Vec<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a list of strings")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
                T::deserialize(text.into_deserializer()).map(|one| vec![one])
            }

            fn visit_i64<E: de::Error>(self, number: i64) -> Result<Vec<T>, E> {
                self.visit_str(&number.to_string())
            }

            fn visit_u64<E: de::Error>(self, number: u64) -> Result<Vec<T>, E> {
                self.visit_str(&number.to_string())
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(items))
            }
        }
        match deserializer.is_human_readable() {
            true => deserializer.deserialize_any(ListVisitor(PhantomData)).map(Self),
            false => Vec::deserialize(deserializer).map(Self),
        }
    }
}

/// An enum of words, in any case.
macro_rules! choices {
    ($name:ident { $first:ident = $first_word:literal $(, $variant:ident = $word:literal)* }) => {
        #[derive(Clone, Copy, PartialEq)]
        pub(super) enum $name { $first $(, $variant)* }

        impl $name {
            pub(super) const WORDS: &[&str] = &[$first_word $(, $word)*];
        }

        impl $crate::policy::config::text::Value for $name {
            const EXAMPLE: &str = $first_word;

            fn parse(text: &str) -> Result<Self, String> {
                match text.to_ascii_lowercase().as_str() {
                    $first_word => Ok(Self::$first),
                    $($word => Ok(Self::$variant),)*
                    _ => Err(format!("{text:?} is not one of {:?}", Self::WORDS)),
                }
            }

            fn print(&self) -> String {
                match self { Self::$first => $first_word $(, Self::$variant => $word)* }.to_owned()
            }
        }
    };
}
pub(super) use choices;
