//! The `struct` library of Redis's Lua, without its alignment option.

use mlua::{Error, Lua, LuaString, MultiValue, Result, Table, Value};

pub(super) fn library(lua: &Lua) -> Result<Table> {
    let library = lua.create_table()?;
    library.set("pack", lua.create_function(pack)?)?;
    library.set("unpack", lua.create_function(unpack)?)?;
    library.set("size", lua.create_function(size)?)?;
    Ok(library)
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Signed,
    Unsigned,
    Double,
    /// With a size of 0: a whole string to pack, or as many as the value before it says.
    Characters,
    Padding,
}

/// The fields of a format, one at a time.
struct Format<'a> {
    rest: &'a [u8],
    is_big_endian: bool,
}

impl<'a> Format<'a> {
    fn new(text: &'a [u8]) -> Self {
        Self { rest: text, is_big_endian: false }
    }

    fn next_field(&mut self) -> Result<Option<(Kind, usize)>> {
        while let Some(&letter) = self.rest.split_off_first() {
            let integer = if letter.is_ascii_lowercase() { Kind::Signed } else { Kind::Unsigned };
            return Ok(Some(match letter {
                b' ' => continue,
                b'<' | b'>' => {
                    self.is_big_endian = letter == b'>';
                    continue;
                }
                b'b' | b'B' => (integer, 1),
                b'h' | b'H' => (integer, 2),
                b'l' | b'L' => (integer, 8),
                b'i' | b'I' => match self.count_or(4) {
                    size @ 1..=8 => (integer, size),
                    _ => return Err(Error::runtime("integral size is not from 1 to 8")),
                },
                b'd' => (Kind::Double, 8),
                b'c' => (Kind::Characters, self.count_or(1)),
                b'x' => (Kind::Padding, 1),
                _ => return Err(Error::runtime("invalid format option")),
            }));
        }
        Ok(None)
    }

    fn count_or(&mut self, default: usize) -> usize {
        let mut count = None;
        while let Some((digit @ b'0'..=b'9', rest)) = self.rest.split_first() {
            count = Some(count.unwrap_or(0) * 10 + usize::from(digit - b'0'));
            self.rest = rest;
        }
        count.unwrap_or(default)
    }

    fn write(&self, bits: u64, size: usize, out: &mut Vec<u8>) {
        match self.is_big_endian {
            true => out.extend_from_slice(&bits.to_be_bytes()[8 - size..]),
            false => out.extend_from_slice(&bits.to_le_bytes()[..size]),
        }
    }

    fn read(&self, field: &[u8]) -> u64 {
        let mut bytes = [0; 8];
        if self.is_big_endian {
            bytes[8 - field.len()..].copy_from_slice(field);
            return u64::from_be_bytes(bytes);
        }
        bytes[..field.len()].copy_from_slice(field);
        u64::from_le_bytes(bytes)
    }
}

fn number(lua: &Lua, value: Option<Value>) -> Result<f64> {
    match value.unwrap_or_default() {
        Value::Integer(number) => Ok(number as f64),
        Value::Number(number) => Ok(number),
        other => lua.coerce_number(other)?.ok_or_else(|| Error::runtime("number expected")),
    }
}

fn pack(lua: &Lua, (format, mut values): (LuaString, MultiValue)) -> Result<LuaString> {
    let text = format.as_bytes();
    let (mut format, mut out) = (Format::new(&text), Vec::with_capacity(64));
    while let Some((kind, size)) = format.next_field()? {
        match kind {
            Kind::Padding => out.push(0),
            Kind::Double => format.write(number(lua, values.pop_front())?.to_bits(), 8, &mut out),
            Kind::Signed | Kind::Unsigned => {
                let number = number(lua, values.pop_front())?;
                let bits = if number < 0.0 { number as i64 as u64 } else { number as u64 };
                format.write(bits, size, &mut out);
            }
            Kind::Characters => {
                let string = lua.coerce_string(values.pop_front().unwrap_or_default())?;
                let bytes = string.ok_or_else(|| Error::runtime("string expected"))?.as_bytes();
                let wanted = if size == 0 { Some(&*bytes) } else { bytes.get(..size) };
                out.extend_from_slice(wanted.ok_or_else(|| Error::runtime("string too short"))?);
            }
        }
    }
    lua.create_string(out)
}

fn unpack(
    lua: &Lua,
    (format, data, start): (LuaString, LuaString, Option<i64>),
) -> Result<MultiValue> {
    let (text, data) = (format.as_bytes(), data.as_bytes());
    let (mut format, mut values) = (Format::new(&text), MultiValue::with_capacity(text.len()));
    let mut position = usize::try_from(start.unwrap_or(1) - 1)
        .map_err(|_| Error::runtime("offset must be 1 or greater"))?;
    while let Some((kind, mut size)) = format.next_field()? {
        if size == 0 {
            size = number(lua, values.pop_back())? as usize;
        }
        let field = data.get(position..position.saturating_add(size));
        let field = field.ok_or_else(|| Error::runtime("data string too short"))?;
        position += size;
        values.push_back(match kind {
            Kind::Padding => continue,
            Kind::Characters => Value::String(lua.create_string(field)?),
            Kind::Double => Value::Number(f64::from_bits(format.read(field))),
            Kind::Unsigned => Value::Number(format.read(field) as f64),
            Kind::Signed => {
                let unused = 64 - 8 * size;
                Value::Number(((format.read(field) << unused) as i64 >> unused) as f64)
            }
        });
    }
    values.push_back(Value::Number((position + 1) as f64));
    Ok(values)
}

fn size(_: &Lua, format: LuaString) -> Result<usize> {
    let text = format.as_bytes();
    let (mut format, mut total) = (Format::new(&text), 0);
    while let Some((_, size)) = format.next_field()? {
        if size == 0 {
            return Err(Error::runtime("option 'c0' has no fixed size"));
        }
        total += size;
    }
    Ok(total)
}
