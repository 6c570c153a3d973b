//! Numbers as spreadsheets save them, with a decimal comma, separators between thousands or a percent sign, and as
//! Python prints its wrapped ones.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decimal {
    Point,
    Comma,
}

/// How people and programs write "no value".
pub fn is_blank(cell: &str) -> bool {
    let spellings = ["", "-", "--", "\u{2013}", "\u{2014}", "na", "n/a", "#n/a", "<na>", "none", "null"];
    spellings.iter().any(|blank| cell.eq_ignore_ascii_case(blank))
}

/// The number in `tensor(0.5, device='cuda:0')` or `np.float32(0.5)`.
pub fn unwrap_python(cell: &str) -> Option<f64> {
    let (wrapper, arguments) = cell.strip_suffix(')')?.split_once('(')?;
    let known = matches!(wrapper, "tensor" | "array" | "Array")
        || wrapper.starts_with("np.float")
        || wrapper.starts_with("np.int");
    arguments.split(',').next().filter(|_| known)?.parse().ok()
}

/// Whether a cell is such as `12.5 ms`.
pub fn has_unit(cell: &str) -> bool {
    cell.split_once(' ').is_some_and(|(number, unit)| number.parse::<f64>().is_ok() && !unit.contains(' '))
}

/// The cell's value if its decimal mark is `decimal`.
pub fn parse(cell: &str, decimal: Decimal) -> Option<f64> {
    // East Asian keyboards type full-width forms, which lie at a fixed distance from ASCII.
    let narrow = |c: char| if ('！'..='～').contains(&c) { char::from((c as u32 - 0xfee0) as u8) } else { c };
    if !cell.is_ascii() && cell.chars().any(|c| narrow(c) != c) {
        return parse(&cell.chars().map(narrow).collect::<String>(), decimal);
    }
    let (mark, thousands) = if decimal == Decimal::Point { ('.', ',') } else { (',', '.') };
    let (cell, percent) = cell.strip_suffix('%').map_or((cell, false), |cell| (cell.trim_end(), true));
    let bracketed = || cell.strip_prefix('(')?.strip_suffix(')');
    let negative = cell.strip_prefix(['-', '\u{2212}']).or_else(bracketed).or_else(|| cell.strip_suffix('-'));
    let digits = negative.or(cell.strip_prefix('+')).unwrap_or(cell);
    if !digits.starts_with(|first: char| first.is_ascii_digit() || first == mark) {
        return None;
    }
    let (whole, fraction) = digits.split_once(mark).map_or((digits, None), |(whole, rest)| (whole, Some(rest)));
    if fraction == Some("") {
        return None;
    }
    let mut groups = whole.split([thousands, ' ', '\u{a0}', '\u{202f}', '\'', '\u{2019}']);
    let mut text = groups.next()?.to_owned();
    let may_lead = (1..=3).contains(&text.len()) && !text.starts_with('0');
    for group in groups {
        if !may_lead || group.len() != 3 || !group.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        text += group;
    }
    if let Some(fraction) = fraction {
        text = format!("{text}.{fraction}");
    }
    // Moving the point in the text gives the nearest number to the one meant, which dividing by 100 would not.
    let value: f64 = if percent { text + "e-2" } else { text }.parse().ok()?;
    Some(if negative.is_some() { -value } else { value })
}

/// Cells that settle the decimal mark.
const ENOUGH: usize = 16;

/// Settles a file's decimal mark from the cells that can be read in only one way.
#[derive(Default)]
pub struct Evidence {
    point: usize,
    comma: usize,
    /// The first cell, such as `1,234`, that programs do not write and that reads in both ways, with its line.
    pub ambiguous: Option<(u64, String)>,
    /// Whether any number was not as programs write it.
    pub formatted: bool,
}

impl Evidence {
    /// A few plain cells are evidence enough, and the rest are spared the work.
    pub fn needs_plain(&self) -> bool {
        self.point < ENOUGH
    }

    /// A cell that Rust's own parser has read.
    pub fn add_plain(&mut self, cell: &str) {
        if self.needs_plain() && cell.contains('.') && parse(cell, Decimal::Comma).is_none() {
            self.point += 1;
        }
    }

    pub fn add_other(&mut self, cell: &str, line: u64) {
        match (parse(cell, Decimal::Point), parse(cell, Decimal::Comma)) {
            (None, None) => return,
            (Some(_), None) => self.point += 1,
            (None, Some(_)) => self.comma = ENOUGH.min(self.comma + 1),
            (Some(one), Some(other)) if one != other && self.ambiguous.is_none() => {
                self.ambiguous = Some((line, cell.into()));
            }
            (Some(_), Some(_)) => {}
        }
        self.formatted = true;
    }

    pub fn decimal(&self) -> Option<Decimal> {
        match (self.point, self.comma) {
            (0, 0) => self.ambiguous.is_none().then_some(Decimal::Point),
            (point, comma) => Some(if comma > point { Decimal::Comma } else { Decimal::Point }),
        }
    }
}
