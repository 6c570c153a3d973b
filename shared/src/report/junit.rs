//! JUnit XML, which CI servers show as test results.

use super::{Case, Outcome, Terminal, case_report};
use crate::text::printable;

/// One test for each case, and one for each of its tasks when it has several.
///
/// `inconclusive` is a failure unless it is allowed, as it is for the exit code; it is then a skipped test.
pub fn junit(cases: &[Case], allow_inconclusive: bool) -> String {
    let mut tests: Vec<Test> = Vec::new();
    let element = |exit_code| match exit_code {
        Some(0) => None,
        Some(2) => Some("error"),
        Some(3) if allow_inconclusive => Some("skipped"),
        Some(_) => Some("failure"),
        None => Some("skipped"),
    };
    for case in cases {
        tests.push(Test {
            name: case.name.to_owned(),
            element: element(case.outcome.exit_code()),
            kind: case.outcome.name(),
            message: case.outcome.first_line(),
            output: case_report(case, Terminal::default()),
        });
        let Outcome::Compared(comparison) = case.outcome else { continue };
        let verdict = comparison.verdict;
        tests.extend(comparison.tasks.iter().filter(|_| comparison.tasks.len() > 1).map(|task| Test {
            name: format!("{}: {}", case.name, task.name.as_deref().unwrap_or_default()),
            // A task that is undecided by itself does not turn the suite red when the tasks together are decided.
            element: element(Some(task.verdict.exit_code())).map(|element| {
                if task.verdict.exit_code() == 3 && verdict != task.verdict { "skipped" } else { element }
            }),
            kind: task.verdict.name(),
            message: &task.reason,
            output: format!("{}: {}\n{}", task.verdict.name(), printable(&task.reason), task.next_step),
        }));
    }
    let with = |element| tests.iter().filter(|test| test.element == Some(element)).count();
    let counts =
        format!(r#"name="lockstep" tests="{}" failures="{}" errors="{}""#, tests.len(), with("failure"), with("error"));
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {counts}>\n  <testsuite {counts} skipped=\"{}\">\n{}  \
         </testsuite>\n</testsuites>\n",
        with("skipped"),
        tests.iter().map(Test::to_xml).collect::<String>()
    )
}

struct Test<'a> {
    name: String,
    /// None for a test that passes.
    element: Option<&'static str>,
    kind: &'static str,
    message: &'a str,
    output: String,
}

impl Test<'_> {
    fn to_xml(&self) -> String {
        let output = self.output.lines().map(escape).collect::<Vec<_>>().join("\n");
        let message = format!(r#"message="{}: {}""#, self.kind, escape(self.message));
        let inside = match self.element {
            None => format!("<system-out>{output}</system-out>"),
            Some("skipped") => format!("<skipped {message}/><system-out>{output}</system-out>"),
            Some(element) => format!(r#"<{element} type="{}" {message}>{output}</{element}>"#, self.kind),
        };
        format!(
            "    <testcase classname=\"lockstep\" name=\"{}\">\n      {inside}\n    </testcase>\n",
            escape(&self.name)
        )
    }
}

/// XML 1.0 cannot hold most control characters at all, so they are spelled out.
fn escape(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
