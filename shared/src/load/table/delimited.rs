//! CSV and TSV, as programs write them and as spreadsheets save them again.

use csv::{ByteRecord, ReaderBuilder};
use serde_json::Value;

use super::blocks::{self, Block};
use super::number::Decimal;
use super::roles;
use super::sheet::Sheet;
use crate::load::{Context, Entry, Error, limits};

const DELIMITERS: [u8; 4] = *b",\t;|";
/// How many lines that are not blank may come before the header.
const PREAMBLE_LINES: usize = 100;
/// Far longer than a monitor file's.
const COMMENT_BYTES: usize = 1 << 20;

struct Header {
    offset: usize,
    line: u64,
    delimiter: u8,
}

pub fn read(entry: &Entry, context: &Context) -> Result<Sheet, Error> {
    let sheet = read_with(entry, None, context)?;
    if !sheet.evidence.formatted {
        return Ok(sheet);
    }
    let Some(decimal) = sheet.evidence.decimal() else {
        let (line, cell) = sheet.evidence.ambiguous.unwrap_or_default();
        let fault = format!(
            "nothing tells whether the comma in `{cell}` marks thousands or decimals; save the numbers with a \
             decimal point and no separators"
        );
        return Err(Error::Line { line, fault });
    };
    drop(sheet);
    read_with(entry, Some(decimal), context)
}

fn read_with(entry: &Entry, decimal: Option<Decimal>, context: &Context) -> Result<Sheet, Error> {
    let (mut sheet, mut body) = (Sheet::new(decimal, context), None);
    blocks::read(entry, |block| {
        if let Some(body) = &mut body {
            return Body::read(body, &mut sheet, block);
        }
        let Block { bytes, is_last, .. } = block;
        if !is_last && bytes.len() < limits::ROW_BYTES && lines(bytes).nth(PREAMBLE_LINES).is_none() {
            return Ok(0);
        }
        let Some(Header { offset, line, delimiter }) = find_header(bytes, context.options.x.as_deref())? else {
            if is_last {
                sheet = unfinished(bytes);
            }
            return Ok(0);
        };
        sheet.comment = lines(&bytes[..offset]).find_map(|(_, line)| comment(line)).unwrap_or_default();
        let body = body.insert(Body { delimiter, names: None, line, too_long: None });
        Ok(offset + body.read(&mut sheet, Block { bytes: &bytes[offset..], offset: offset as u64, is_last })?)
    })?;
    if let Some((line, cells)) = body.and_then(|body| body.too_long).filter(|_| sheet.lines.is_empty()) {
        let names = sheet.columns.len();
        let fault = format!("{cells} cells under a header of {names}; quote any cell that holds the separator");
        return Err(Error::Line { line, fault });
    }
    Ok(sheet)
}

/// A file whose writer has not got as far as a whole header.
fn unfinished(bytes: &[u8]) -> Sheet {
    let mut sheet = Sheet::default();
    if let Some(offset) = bytes.iter().position(|&byte| byte == 0) {
        sheet.damage.add(|| format!("has NUL bytes from byte {offset}"));
    }
    sheet
}

/// The JSON object after a `#`, as on a monitor file's first line.
fn comment(line: &[u8]) -> Option<Value> {
    let start = line.iter().position(|&byte| byte == b'#').filter(|_| line.len() <= COMMENT_BYTES)? + 1;
    serde_json::Deserializer::from_slice(&line[start..]).into_iter().next()?.ok().filter(Value::is_object)
}

/// The lines that are not blank, each with its offset.
fn lines(bytes: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut offset = 0;
    let lines = bytes.split(|byte| matches!(byte, b'\n' | b'\r')).map(move |line| {
        offset += line.len() + 1;
        (offset - line.len() - 1, line)
    });
    lines.filter(|(_, line)| line.iter().any(|byte| !byte.is_ascii_whitespace() && *byte != 0))
}

fn reader(bytes: &[u8], delimiter: u8) -> csv::Reader<&[u8]> {
    ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(bytes)
}

fn text(cell: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(cell.trim_ascii())
}

/// The first line that names a step column, under the delimiter that gives it the most cells. `None` if the file has
/// nothing but comments.
fn find_header(bytes: &[u8], x: Option<&str>) -> Result<Option<Header>, Error> {
    let (mut most, mut widest) = (0, Vec::new());
    let mut found: Option<(usize, u8, usize)> = None;
    // Such as `step,0,1,2`, with a column for each seed.
    let mut numbered = None;
    for (offset, line) in lines(bytes).take(PREAMBLE_LINES).filter(|(_, line)| comment(line).is_none()) {
        let mut numbers = false;
        for delimiter in DELIMITERS.into_iter().filter(|delimiter| *delimiter == b',' || line.contains(delimiter)) {
            let cells = reader(line, delimiter).into_byte_records().next().and_then(Result::ok).unwrap_or_default();
            limits::check_columns(cells.len())?;
            let names: Vec<String> = cells.iter().map(|cell| text(cell).trim().into()).collect();
            let count = names.iter().filter(|name| !name.is_empty() && name.parse::<f64>().is_err()).count();
            numbers |= names.iter().any(|name| name.parse::<f64>().is_ok());
            // A line above the header may mention steps too, as in `steps, 1000`, but has fewer names.
            if count > found.map_or(1, |(_, _, count)| count) && roles::is_header(&names, x) {
                found = Some((offset, delimiter, count));
            } else if count == 1 && names.len() > 1 && numbered.is_none() && roles::is_header(&names, x) {
                numbered = Some((offset, delimiter, count));
            }
            if count > most {
                (most, widest) = (count, names);
            }
        }
        if numbers && found.is_some() {
            break;
        }
    }
    match found.or(numbered.filter(|_| widest.iter().any(|name| name.parse::<f64>().is_ok()))) {
        Some((offset, delimiter, _)) => Ok(Some(Header { offset, line: 1 + line_ends(&bytes[..offset]), delimiter })),
        None if lines(bytes).all(|(_, line)| line.starts_with(b"#")) => Ok(None),
        None if widest.is_empty() => Err(Error::NoHeader),
        None => Err(roles::no_step_column(widest.iter().map(String::as_str), lines(bytes).take(3).count() - 1, x)),
    }
}

fn line_ends(bytes: &[u8]) -> u64 {
    let count = |end: u8| bytes.iter().filter(|&&byte| byte == end).count() as u64;
    count(b'\n').max(count(b'\r'))
}

/// The header and the rows below it.
struct Body {
    delimiter: u8,
    /// None until the header is read.
    names: Option<ByteRecord>,
    /// The line on which the next block begins.
    line: u64,
    /// The line of the first row that has more cells than the header, and their number.
    too_long: Option<(u64, usize)>,
}

impl Body {
    /// Returns how many bytes held whole rows.
    fn read(&mut self, sheet: &mut Sheet, block: Block) -> Result<usize, Error> {
        // The browser does without, to keep the viewer small.
        #[cfg(not(target_arch = "wasm32"))]
        if let Some(names) = &self.names {
            let bytes = super::plain_rows::read(block.bytes, &mut self.line, self.delimiter, names, sheet)?;
            let used = block.bytes.len() - bytes.len();
            return Ok(used + self.any_rows(sheet, Block { bytes, offset: block.offset + used as u64, ..block })?);
        }
        self.any_rows(sheet, block)
    }

    fn any_rows(&mut self, sheet: &mut Sheet, block: Block) -> Result<usize, Error> {
        let (bytes, has_nul) = (block.bytes, block.bytes.contains(&0));
        let (mut reader, mut row) = (reader(bytes, self.delimiter), ByteRecord::new());
        loop {
            let (start, first_line) = (reader.position().byte() as usize, self.line + reader.position().line() - 1);
            // Reading from memory with rows of any length cannot fail.
            if !reader.read_byte_record(&mut row).unwrap_or_default() {
                self.line += reader.position().line() - 1;
                return Ok(bytes.len());
            }
            let end = reader.position().byte() as usize;
            let last = end == bytes.len();
            if last && !block.is_last {
                self.line = first_line;
                return Ok(start);
            }
            let Some(names) = &self.names else {
                row.iter().try_for_each(|name| sheet.add_column(text(name).trim().trim_start_matches('\u{feff}')))?;
                (self.names, sheet.header_line) = (Some(row.clone()), first_line);
                continue;
            };
            // The reader's position for a row lies before any line ends that precede it.
            let gap = bytes[start..end].iter().take_while(|byte| matches!(byte, b'\n' | b'\r')).count();
            let line = first_line + bytes[start..start + gap].iter().filter(|&&byte| byte == b'\n').count() as u64;
            let line = sheet.line_after(line);
            let raw = &bytes[start + gap..end];
            if row == *names || raw.trim_ascii().is_empty() || raw.starts_with(b"# ") || raw.starts_with(b"#{") {
                continue;
            }
            let place = || format!("byte {} (line {line})", block.offset + (start + gap) as u64);
            let fault = if has_nul && raw.contains(&0) {
                "has NUL bytes in the row"
            } else if last && row.len() < names.len() && !matches!(raw.last(), Some(b'\n' | b'\r')) {
                sheet.damage.add_cut(place());
                continue;
            } else if last && raw.iter().filter(|&&byte| byte == b'"').count() % 2 == 1 {
                "has a quote that is never closed, in the row"
            } else if row.len() > names.len() && row.iter().skip(names.len()).any(|cell| !cell.trim_ascii().is_empty())
            {
                self.too_long.get_or_insert((line, row.len()));
                "has more cells than its header in the row"
            } else {
                if last && row.len() == names.len() && !matches!(raw.last(), Some(b'\n' | b'\r' | b'"')) {
                    sheet.unterminated_row = Some(place());
                }
                sheet.begin_row(line)?;
                push_cells(sheet, &row, names.len());
                continue;
            };
            sheet.damage.add(|| format!("{fault} at {}", place()));
        }
    }
}

fn push_cells(sheet: &mut Sheet, row: &ByteRecord, columns: usize) {
    match std::str::from_utf8(row.as_slice()) {
        Ok(cells) => (0..columns.min(row.len())).for_each(|column| {
            let cell = row.range(column).and_then(|range| cells.get(range)).unwrap_or("\u{fffd}");
            sheet.push_cell(column, cell.trim());
        }),
        Err(_) => row.iter().take(columns).enumerate().for_each(|(at, cell)| sheet.push_cell(at, &text(cell))),
    }
}
