//! A static site: an index of comparisons that needs no script, and the viewer behind each of its links.
//!
//! Every address in it is relative, so it works from any folder of any file server.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use html_escape::encode_text;
use shared::compare::Comparison;
use shared::snapshot::Study;

use super::{EXAMPLE, PAGE, PARTS, SNAPSHOT, publish};
use crate::system::output::{Lock, PendingFile};
use crate::system::privacy::scrub;

const INDEX: &str = "index.html";
const VIEWER: &str = "viewer.html";

/// Marks an index as ours to replace.
const GENERATOR: &str = r#"<meta name="generator" content="Lockstep" />"#;

/// `comparisons` has one for each group after the baseline.
pub fn write(folder: &Path, study: &Study, comparisons: &[Comparison]) -> Result<()> {
    let (_lock, index_path) = (Lock::take(folder, folder)?, folder.join(INDEX));
    if let Ok(old) = std::fs::read(&index_path) {
        let is_ours = String::from_utf8_lossy(&old).contains(GENERATOR);
        ensure!(is_ours, "{} is not a Lockstep report; choose another folder with --out", index_path.display());
    } else {
        let names = PARTS.iter().chain(&EXAMPLE).map(|part| part.name).chain([VIEWER, SNAPSHOT]);
        if let Some(path) = names.map(|name| folder.join(name)).find(|path| path.exists()) {
            bail!("{} is not part of a Lockstep report; choose another folder with --out", path.display());
        }
    }
    let page = String::from_utf8(PAGE.content()?)?;
    // The index borrows the viewer's title, icon and styles.
    let (head, _) = page.split_once("</head>").context("the embedded viewer is not this version's; build it again")?;
    let index = format!("{head}{GENERATOR}</head>\n{}</html>\n", body(study, comparisons));

    // No file gets its name until all are written, or a full disk would leave old verdicts over new runs.
    let pending = |name: &str, content: &[u8]| PendingFile::holding(&folder.join(name), content);
    let parts = PARTS.iter().chain(&EXAMPLE).map(|part| pending(part.name, &part.content()?));
    let runs = publish(std::slice::from_ref(study))?;
    let own = [(VIEWER, page.as_bytes()), (SNAPSHOT, &runs[..]), (INDEX, index.as_bytes())];
    let files = parts.chain(own.into_iter().map(|(name, content)| pending(name, content)));
    files.collect::<Result<Vec<_>>>()?.into_iter().try_for_each(PendingFile::replace)
}

fn shown(text: &str) -> String {
    encode_text(&scrub(text)).into()
}

fn body(study: &Study, comparisons: &[Comparison]) -> String {
    let link = |group: usize| {
        let fragment = if group > 1 { format!("#new={group}") } else { String::new() };
        format!(r#"<a href="{VIEWER}?snapshot={SNAPSHOT}{fragment}">{}</a>"#, shown(&study.groups[group].name))
    };
    let row = |(index, comparison): (usize, &Comparison)| {
        let (verdict, reason) = (comparison.verdict.name(), shown(&comparison.reason));
        let badge = format!(r#"<span class="badge {verdict}">{verdict}</span>"#);
        format!(
            "<tr><td>{}</td><td>{badge}</td><td>{reason}</td><td>{}</td></tr>\n",
            link(index + 1),
            shown(&comparison.scope)
        )
    };
    let content = match comparisons {
        [] => format!("<p>The runs of {}</p>", link(0)),
        _ => format!(
            "<div class=\"card scrolls\"><table><caption>Against the baseline <b>{}</b></caption>\n\
             <tr><th>New</th><th>Verdict</th><th>Reason</th><th>Compared</th></tr>\n{}</table></div>",
            shown(&study.groups[0].name),
            comparisons.iter().enumerate().map(row).collect::<String>(),
        ),
    };
    format!("<body><div class=\"page\"><header><h1>Lockstep</h1></header><main>{content}</main></div></body>\n")
}
