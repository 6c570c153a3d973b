use super::*;
use crate::compare::tests::*;
use crate::run::Run;

const HOSTILE: &str = "x\x1b[2J\r\n# <img src=a> | [a](http://b) `c` @team ]]> \"&\u{202e}";

/// A comparison with that text in every place that a file can fill.
fn hostile() -> Comparison {
    let side = |level: f64, value: &str| -> Vec<Run> {
        let run = |(index, run): (usize, Run)| {
            edited(run, |run| {
                (run.name, run.task) = (format!("{HOSTILE}{index}"), Some(format!("{HOSTILE}{}", index % 2)));
                (run.seed_source, run.config_sources) = (Some(HOSTILE.into()), vec![HOSTILE.into()]);
                run.series.push(curve(HOSTILE, |_| level));
                run.config.insert(HOSTILE.into(), format!("{HOSTILE}{value}").into());
            })
        };
        learners(0..10, level).into_iter().enumerate().map(run).collect()
    };
    judge(&side(100.0, "a"), &side(50.0, "b"))
}

fn case(comparison: &Comparison) -> Case<'_> {
    Case { output: HOSTILE, ..Case::new(HOSTILE, [HOSTILE; 2], Outcome::Compared(comparison)) }
}

#[test]
fn names_stay_text_in_every_format() {
    let comparison = hostile();
    let cases = [case(&comparison), Case { outcome: Outcome::Error(HOSTILE), ..case(&comparison) }];
    let (page, xml) = (markdown_summary(&cases), junit(&cases, false));
    for text in [&terminal(&comparison, [HOSTILE; 2], Terminal::default()), &page, &xml] {
        assert_says(text, "u{1b}");
        assert!(!text.contains(['\x1b', '\r', '\u{202e}']), "{text}");
    }
    assert!(!page.contains("\n# "), "{page}");
    // An indented line is a block of code, in which nothing is markup.
    let page: String = page.lines().filter(|line| !line.starts_with("    ")).collect();
    for markup in ["<img", "[a]", "`c`", "@team", "http://", "a&gt; |"] {
        assert!(!page.contains(markup), "{markup} in {page}");
    }
    assert!(!xml.contains("<img") && !xml.contains("]]>") && !xml.contains("\"&\\"), "{xml}");
}

#[test]
fn the_terminal_report_opens_on_the_answer_and_fits_its_width() {
    let comparison = judge(&learners(0..10, 100.0), &learners(10..20, 70.0));
    let text = terminal(&comparison, ["old.zip", "new.zip"], Terminal { colour: false, width: Some(80) });
    assert!(text.starts_with("Verdict   regressed\nWhy       eval/return is worse by 29.64 over"), "{text}");
    assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");
    for part in
        ["old.zip: 10 runs, seeds 0 to 9", "10 new runs with no partner", "○○○○", "●●●●", "━━━━", "IQM", "seed-differs"]
    {
        assert_says(&text, part);
    }
}

#[test]
fn junit_fails_just_when_the_exit_code_does() {
    let counts = |comparison: &Comparison, allow_inconclusive| {
        let xml = junit(&[case(comparison)], allow_inconclusive);
        (xml.matches("<testcase ").count(), xml.matches("<failure ").count(), xml.matches("<skipped ").count())
    };
    let against = |new| judge_pair(learner(0, 100.0), new);
    assert_eq!(counts(&against(learner(0, 100.0)), false), (1, 0, 0));
    assert_eq!(counts(&against(learner(0, 99.0)), true), (1, 1, 0));
    assert_eq!(counts(&against(learner(1, 100.0)), false), (1, 1, 0));
    assert_eq!(counts(&against(learner(1, 100.0)), true), (1, 0, 1));
    assert_eq!(counts(&hostile(), false), (3, 3, 0));
}
