//! The tutorial shows what its commands print, and the manual's links lead somewhere.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::support::{Desk, project};

/// The lines of `bench` that depend on the machine.
const MACHINE_LINES: [&str; 2] = ["median ", "backend "];

#[test]
fn the_tutorial_shows_what_its_commands_print() {
    let desk = Desk::empty();
    fs::create_dir(desk.path("demo")).unwrap();
    for file in [
        "demo/fashion.pt2",
        "demo/calib.npz",
        "demo/test.npz",
        "demo/classes.txt",
    ] {
        fs::copy(project(file), desk.path(file)).unwrap();
    }

    let path = project("docs/tutorial.md");
    let page = fs::read_to_string(&path).unwrap();
    let (mut fresh, mut lines) = (String::new(), page.lines().peekable());
    while let Some(line) = lines.next() {
        fresh += &format!("{line}\n");
        let Some(command) = line.strip_prefix("$ ") else {
            continue;
        };
        let is_output = |line: &&str| !line.starts_with("$ ") && *line != "```";
        let shown = Vec::from_iter(std::iter::from_fn(|| lines.next_if(is_output)));
        for printed in run(&desk, command) {
            let label = MACHINE_LINES.iter().find(|&it| printed.starts_with(it));
            let kept = label.and_then(|label| shown.iter().find(|it| it.starts_with(label)));
            fresh += &format!("{}\n", kept.unwrap_or(&printed.trim_end()));
        }
    }
    assert!(desk.path("fashion.qmodel").exists(), "no command ran");

    if env::var_os("QLOWER_UPDATE_DOCS").is_some() {
        return fs::write(path, fresh).unwrap();
    }
    for (shown, printed) in page.lines().zip(fresh.lines()) {
        assert_eq!(
            shown, printed,
            "to rewrite the page, set QLOWER_UPDATE_DOCS=1"
        );
    }
}

/// The lines that a shell would show. It knows only what the tutorial uses, and so works on any system.
fn run(desk: &Desk, command: &str) -> Vec<String> {
    if let Some(files) = command.strip_prefix("cmp ") {
        let (a, b) = files.split_once(' ').unwrap();
        assert!(desk.bytes(a) == desk.bytes(b), "{a} and {b} differ");
        return Vec::new();
    }
    let (command, filter) = command.split_once(" | ").unwrap_or((command, ""));
    let said = desk.run(command.strip_prefix("qlower ").unwrap());
    let all = Vec::from_iter(said.out.lines());
    let out = match filter.split_once(" -n ") {
        Some(("head", count)) => &all[..count.parse().unwrap()],
        Some(("tail", count)) => &all[all.len() - count.parse::<usize>().unwrap()..],
        _ if filter.is_empty() => &all,
        _ => panic!("the test cannot run `{filter}`"),
    };
    let lines = said.err.lines().chain(out.iter().copied());
    lines.map(str::to_owned).collect()
}

#[test]
fn every_link_and_anchor_resolves() {
    let folders = ["", "demo", "docs", "docs/internals", "tools", "xtask"];
    let entries = folders.map(|folder| fs::read_dir(project(folder)).unwrap());
    let files = entries.into_iter().flatten().map(|it| it.unwrap().path());
    let (mut count, mut broken) = (0, Vec::<(PathBuf, String)>::new());
    for page in files.filter(|path| path.extension().is_some_and(|it| it == "md")) {
        for rest in prose(&page).split("](").skip(1) {
            let link = rest.split(')').next().unwrap();
            count += 1;
            if !link.starts_with("https://") && !resolves(&page, link) {
                broken.push((page.clone(), link.to_owned()));
            }
        }
    }
    assert!(count > 100 && broken.is_empty(), "of {count}: {broken:#?}");
}

fn resolves(page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = match file {
        "" => page.to_owned(),
        _ => page.parent().unwrap().join(file),
    };
    let is_it = |line: &str| line.starts_with('#') && anchor_of(line) == anchor;
    target.exists() && (anchor.is_empty() || prose(&target).lines().any(is_it))
}

/// A page without its blocks of code.
fn prose(page: &Path) -> String {
    let text = fs::read_to_string(page).unwrap();
    text.split("```").step_by(2).collect()
}

/// As GitHub names a heading.
fn anchor_of(heading: &str) -> String {
    let title = heading.trim_start_matches('#').trim().to_lowercase();
    let is_dropped = |c: char| !c.is_alphanumeric() && !" -_".contains(c);
    title.replace(is_dropped, "").replace(' ', "-")
}
