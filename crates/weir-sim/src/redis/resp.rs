//! Redis's wire protocol, as far as a server needs it.

use std::io::Write;

/// A command's name and arguments.
pub(crate) type Command = Vec<Vec<u8>>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Reply {
    Nil,
    Integer(i64),
    Status(String),
    Error(String),
    Bulk(Vec<u8>),
    Array(Vec<Reply>),
}

impl Reply {
    pub(super) fn error(text: &str) -> Self {
        Self::Error(text.to_owned())
    }

    pub(super) fn text(text: impl ToString) -> Self {
        Self::Bulk(text.to_string().into_bytes())
    }

    pub(crate) fn write_to(&self, out: &mut Vec<u8>) {
        let written = match self {
            Self::Nil => write!(out, "$-1\r\n"),
            Self::Integer(number) => write!(out, ":{number}\r\n"),
            Self::Status(text) => write!(out, "+{text}\r\n"),
            Self::Error(text) => write!(out, "-{}\r\n", text.replace(['\r', '\n'], " ")),
            Self::Bulk(bytes) => write!(out, "${}\r\n", bytes.len()),
            Self::Array(items) => write!(out, "*{}\r\n", items.len()),
        };
        written.expect("a vector takes every write");
        match self {
            Self::Bulk(bytes) => {
                out.extend_from_slice(bytes);
                out.extend_from_slice(b"\r\n");
            }
            Self::Array(items) => items.iter().for_each(|item| item.write_to(out)),
            _ => {}
        }
    }
}

/// Takes one command off the front of `input`, if all of it has come.
pub(crate) fn parse(input: &mut &[u8]) -> Option<Command> {
    let mut rest = *input;
    let count = length(&mut rest, b'*')?;
    let mut command = Vec::with_capacity(count);
    for _ in 0..count {
        let size = length(&mut rest, b'$')?;
        let (word, after) = rest.split_at_checked(size + 2)?;
        command.push(word[..size].to_vec());
        rest = after;
    }
    *input = rest;
    Some(command)
}

fn length(input: &mut &[u8], mark: u8) -> Option<usize> {
    let end = input.iter().position(|byte| *byte == b'\n')?;
    assert_eq!(input[0], mark, "a command is an array of bulk strings");
    let length = number(&input[1..end - 1]).expect("a length is a number");
    *input = &input[end + 1..];
    Some(length)
}

pub(super) fn number<T: std::str::FromStr>(word: &[u8]) -> Option<T> {
    str::from_utf8(word).ok()?.parse().ok()
}
