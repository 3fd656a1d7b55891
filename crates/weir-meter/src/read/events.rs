//! Taking the data out of server-sent events (HTML, section 9.2.6).

const BOM: &[u8] = "\u{feff}".as_bytes();
/// Enough of a line to tell a field's name, and the end of a stream.
const START: usize = 16;

#[derive(Default)]
pub(super) struct Events {
    line_start: Vec<u8>,
    is_in_data: bool,
    follows_a_cr: bool,
    is_done: bool,
}

impl Events {
    /// Calls `each` with the pieces of data, and with `None` when an event ends.
    pub(super) fn push(&mut self, mut bytes: &[u8], mut each: impl FnMut(Option<&[u8]>)) {
        while !bytes.is_empty() {
            if std::mem::take(&mut self.follows_a_cr) {
                bytes = bytes.strip_prefix(b"\n").unwrap_or(bytes);
            }
            let Some(end) = memchr::memchr2(b'\r', b'\n', bytes) else {
                return self.add_to_line(bytes, &mut each);
            };
            self.add_to_line(&bytes[..end], &mut each);
            if self.line_start.is_empty() {
                each(None);
            } else if self.is_in_data {
                self.is_done |= matches!(&self.line_start[..], b"data: [DONE]" | b"data:[DONE]");
                each(Some(b"\n"));
            }
            self.line_start.clear();
            (self.is_in_data, self.follows_a_cr) = (false, bytes[end] == b'\r');
            bytes = &bytes[end + 1..];
        }
    }

    pub(super) fn is_done(&self) -> bool {
        self.is_done
    }

    fn add_to_line(&mut self, bytes: &[u8], each: &mut impl FnMut(Option<&[u8]>)) {
        let before = self.line_start.len();
        self.line_start.extend(bytes.iter().take(START - before));
        if self.is_in_data {
            return each(Some(bytes));
        }
        let line = self.line_start.strip_prefix(BOM).unwrap_or(&self.line_start);
        if let Some(data) = line.strip_prefix(b"data:") {
            self.is_in_data = true;
            each(Some(&bytes[self.line_start.len() - data.len() - before..]));
        }
    }
}
