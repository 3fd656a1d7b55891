//! YAML as a tree that keeps its lines.
//!
//! Rule files were written for a YAML 1.1 reader, so `yes` is true, `010` is eight, and `<<`
//! merges. A scalar keeps its text too, since `value: 010` matches "010".

use std::{collections::HashMap, rc::Rc};

use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};

use super::error::Mistake;

const MAX_DEPTH: usize = 200;
/// With each alias counted as what it stands for, so that a small file cannot take all memory.
const MAX_NODES: usize = 2_000_000;

#[derive(Clone)]
pub(super) struct Node {
    pub(super) line: usize,
    pub(super) value: Value,
}

#[derive(Clone)]
pub(super) enum Value {
    Scalar(Rc<str>, Meaning),
    List(Rc<[Node]>),
    /// Of keys that are the same, the last holds.
    Map(Rc<[(Node, Node)]>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Meaning {
    Null,
    Bool(bool),
    Integer(i64),
    Fraction(f64),
    Text,
}

/// The first document in `text`, and whether others follow it.
pub(super) fn parse(text: &str) -> Result<(Option<Node>, bool), Mistake> {
    let mut reader =
        Reader { events: Parser::new_from_str(text), anchors: HashMap::new(), nodes: 0 };
    let mut root = None;
    loop {
        match reader.event() {
            Ok((Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _)) => {}
            Ok((Event::Scalar(text, ..), _))
                if root.is_some() && meaning_of(&text) == Meaning::Null => {}
            Ok((Event::StreamEnd, _)) => return Ok((root, false)),
            _ if root.is_some() => return Ok((root, true)),
            Ok((event, line)) => root = Some(reader.node(event, line, 0)?.0),
            Err(mistake) => return Err(mistake),
        }
    }
}

struct Reader<'a> {
    events: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Anchored>,
    nodes: usize,
}

struct Anchored {
    node: Node,
    nodes: usize,
    height: usize,
}

impl<'a> Reader<'a> {
    fn event(&mut self) -> Result<(Event<'a>, usize), Mistake> {
        match self.events.next() {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => Err(Mistake::at(
                error.marker().line(),
                format!("this is not YAML: {}", error.info()),
            )),
            None => Ok((Event::StreamEnd, 0)),
        }
    }

    /// The node that `event` starts, and how many levels it has.
    fn node(
        &mut self,
        event: Event<'a>,
        line: usize,
        depth: usize,
    ) -> Result<(Node, usize), Mistake> {
        let nodes_before = self.nodes;
        self.grow(1, depth, line)?;
        let (value, anchor, height) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                let is_text =
                    style != ScalarStyle::Plain || tag.is_some_and(|tag| tag.suffix == "str");
                let meaning = if is_text { Meaning::Text } else { meaning_of(&text) };
                (Value::Scalar(text.into(), meaning), anchor, 0)
            }
            Event::SequenceStart(anchor, _) => {
                let (items, height) = self.children(depth)?;
                (Value::List(items.into()), anchor, height)
            }
            Event::MappingStart(anchor, _) => {
                let (keys_and_values, height) = self.children(depth)?;
                (Value::Map(merged(&keys_and_values)?.into()), anchor, height)
            }
            Event::Alias(anchor) => return self.alias(anchor, line, depth),
            _ => return Err(Mistake::at(line, "this is not YAML: it ends too soon")),
        };
        let node = Node { line, value };
        if anchor != 0 {
            self.anchors.insert(
                anchor,
                Anchored { node: node.clone(), nodes: self.nodes - nodes_before, height },
            );
        }
        Ok((node, height))
    }

    fn children(&mut self, depth: usize) -> Result<(Vec<Node>, usize), Mistake> {
        let (mut children, mut height) = (Vec::new(), 0);
        loop {
            let (event, line) = self.event()?;
            if matches!(event, Event::SequenceEnd | Event::MappingEnd) {
                return Ok((children, height + 1));
            }
            let (child, its_height) = self.node(event, line, depth + 1)?;
            children.push(child);
            height = height.max(its_height);
        }
    }

    fn alias(
        &mut self,
        anchor: usize,
        line: usize,
        depth: usize,
    ) -> Result<(Node, usize), Mistake> {
        let Some(&Anchored { ref node, nodes, height }) = self.anchors.get(&anchor) else {
            return Err(Mistake::at(line, "an alias is inside its own anchor"));
        };
        let node = node.clone();
        self.grow(nodes, depth + height, line)?;
        Ok((node, height))
    }

    fn grow(&mut self, nodes: usize, depth: usize, line: usize) -> Result<(), Mistake> {
        self.nodes += nodes;
        if depth > MAX_DEPTH {
            return Err(Mistake::at(line, format!("this is nested more than {MAX_DEPTH} deep")));
        }
        if self.nodes > MAX_NODES {
            return Err(Mistake::at(
                line,
                format!("the file has more than {MAX_NODES} values, aliases included"),
            ));
        }
        Ok(())
    }
}

/// Pairs keys with values, and puts the pairs of other maps in place of each `<<`.
fn merged(keys_and_values: &[Node]) -> Result<Vec<(Node, Node)>, Mistake> {
    let mut pairs = Vec::new();
    for [key, value] in keys_and_values.as_chunks().0 {
        if key.text() != Some("<<") {
            pairs.push((key.clone(), value.clone()));
            continue;
        }
        let others = match &value.value {
            Value::List(maps) => maps,
            _ => std::slice::from_ref(value),
        };
        // Of those, the first holds.
        for other in others.iter().rev() {
            let Value::Map(more) = &other.value else {
                return Err(Mistake::at(key.line, "<< takes a map, or a list of maps"));
            };
            pairs.extend_from_slice(more);
        }
    }
    Ok(pairs)
}

fn meaning_of(plain: &str) -> Meaning {
    match plain {
        "" | "~" | "null" | "Null" | "NULL" => Meaning::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            Meaning::Bool(true)
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            Meaning::Bool(false)
        }
        _ => number(plain).unwrap_or(Meaning::Text),
    }
}

fn number(plain: &str) -> Option<Meaning> {
    let unsigned = plain.strip_prefix(['-', '+']).unwrap_or(plain);
    if !unsigned.starts_with(|first: char| first.is_ascii_digit() || first == '.') {
        return None;
    }
    let sign = if plain.starts_with('-') { -1 } else { 1 };
    let digits = unsigned.replace('_', "").to_ascii_lowercase();
    let prefixed = |(prefix, radix)| Some((digits.strip_prefix(prefix)?, radix));
    let (whole, radix) = [("0x", 16), ("0b", 2), ("0o", 8), ("0", 8)]
        .into_iter()
        .find_map(prefixed)
        .filter(|(rest, _)| !rest.is_empty())
        .unwrap_or((&digits, 10));
    match i64::from_str_radix(whole, radix) {
        Ok(integer) if !whole.starts_with(['-', '+']) => Some(Meaning::Integer(sign * integer)),
        _ => digits
            .parse()
            .ok()
            .filter(|fraction: &f64| fraction.is_finite())
            .map(|fraction| Meaning::Fraction(sign as f64 * fraction)),
    }
}

impl Node {
    /// A scalar as it was written.
    pub(super) fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar(text, _) => Some(text),
            Value::List(_) | Value::Map(_) => None,
        }
    }

    pub(super) fn meaning(&self) -> Option<Meaning> {
        match self.value {
            Value::Scalar(_, meaning) => Some(meaning),
            Value::List(_) | Value::Map(_) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_scalars_mean_what_they_do_in_yaml_1_1() {
        for (plain, meaning) in [
            ("0", Meaning::Integer(0)),
            ("1_000", Meaning::Integer(1_000)),
            ("-0x10", Meaning::Integer(-16)),
            ("010", Meaning::Integer(8)),
            ("1.50", Meaning::Fraction(1.5)),
            ("1e3", Meaning::Fraction(1_000.0)),
            ("Off", Meaning::Bool(false)),
            ("10.0.0.1", Meaning::Text),
            ("0-1", Meaning::Text),
            ("10/s", Meaning::Text),
            ("inf", Meaning::Text),
            ("1234e56789", Meaning::Text),
        ] {
            assert_eq!(meaning_of(plain), meaning, "{plain}");
        }
    }
}
