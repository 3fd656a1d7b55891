//! Reading a list no further than its bound. Two bytes of a call can be a descriptor, which
//! takes many times that in memory.
//!
//! One item too many is kept, so that the call is still refused for it.

use std::{fmt, marker::PhantomData, ops::Deref};

use bytes::{Buf, BufMut};
use prost::{
    DecodeError, Message,
    encoding::{DecodeContext, WireType},
};
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, SeqAccess, Visitor},
};

/// A message with a list.
pub(crate) trait Cap: Message {
    fn cap(&mut self);
}

/// A message that is capped after each field that is read.
#[derive(Debug, Default)]
pub(crate) struct Capped<M>(pub(crate) M);

impl<M> Deref for Capped<M> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.0
    }
}

impl<M: Cap> Message for Capped<M> {
    fn merge_field(
        &mut self,
        tag: u32,
        kind: WireType,
        bytes: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        self.0.merge_field(tag, kind, bytes, context)?;
        self.0.cap();
        Ok(())
    }

    fn encode_raw(&self, bytes: &mut impl BufMut) {
        self.0.encode_raw(bytes);
    }

    fn encoded_len(&self) -> usize {
        self.0.encoded_len()
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}

/// The same for JSON.
pub(crate) struct CappedList<T, const MOST: usize>(pub(crate) Vec<T>);

impl<'de, T: Deserialize<'de>, const MOST: usize> Deserialize<'de> for CappedList<T, MOST> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(ListVisitor(PhantomData))
    }
}

struct ListVisitor<T, const MOST: usize>(PhantomData<T>);

impl<'de, T: Deserialize<'de>, const MOST: usize> Visitor<'de> for ListVisitor<T, MOST> {
    type Value = CappedList<T, MOST>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element()? {
            items.push(item);
            if items.len() > MOST {
                while list.next_element::<IgnoredAny>()?.is_some() {}
                break;
            }
        }
        Ok(CappedList(items))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{json, proto::Call};

    #[test]
    fn long_lists_are_read_one_item_past_their_bounds() {
        let mut bytes = vec![0x12, 0xC8, 1];
        bytes.extend([[0x0A, 0].repeat(100), [0x12, 0].repeat(1_000)].concat());
        let (entries, others) = ("{},".repeat(99), ",{}".repeat(1_000));
        let text = format!(r#"{{"descriptors":[{{"entries":[{entries}{{}}]}}{others}]}}"#);
        for call in
            [Capped::<Call>::decode(&bytes[..]).unwrap().0, json::call(text.as_bytes()).unwrap()]
        {
            assert_eq!((call.descriptors.len(), call.descriptors[0].entries.len()), (257, 65));
        }
    }
}
