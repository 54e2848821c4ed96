//! Runs the `console` examples of the README and the docs through `redis-cli`.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use crate::support::*;

/// These fields count up from 0 while an example runs.
const ELAPSED: [&str; 2] = ["\"held_ms\"", "\"waited_ms\""];

fn elements(reply: &str) -> Vec<&str> {
    reply.split(['[', ']', '{', '}', ',', ':']).filter(|element| !element.is_empty()).collect()
}

/// Gives each element's place in its own array.
fn places(reply: &str) -> Vec<usize> {
    reply.split('[').flat_map(|array| 0..elements(array).len()).collect()
}

/// Whether the element at `index` is a time or a fence, which differ from run to run.
fn varies(command: &str, reply: &str, index: usize) -> bool {
    let elements = elements(reply);
    match command.split(' ').next().unwrap() {
        "RL.FIXED" | "RL.SLIDE" | "RL.BUCKET" | "RL.ALL" | "RL.RESERVE" | "RL.CANCEL" | "CL.THROTTLE" => {
            places(reply)[index] >= 3
        }
        "RL.LOCK" => index % 2 == 1,
        "RL.IDEM" => index == 3,
        "RL.PAGE" => index >= 4,
        "RL.EXTEND" | "RL.BAN" => true,
        "RL.INFO" | "RL.SCAN" => {
            index > 0 && (elements[index - 1].ends_with("_ms\"") || elements[index - 1] == "\"fence\"")
        }
        _ => false,
    }
}

fn agrees(command: &str, shown_reply: &str, got: &str) -> bool {
    let (shown, got) = (elements(shown_reply), elements(got));
    let close = |index: usize| match (shown[index].parse::<u64>(), got[index].parse::<u64>()) {
        (Ok(shown_ms), Ok(got_ms)) if index > 0 && ELAPSED.contains(&shown[index - 1]) => {
            shown_ms.max(got_ms) < 5_000
        }
        (Ok(shown_s @ 1..), Ok(got_s @ 1..)) if command.starts_with("CL.THROTTLE") => {
            shown_s.abs_diff(got_s) <= 1
        }
        (Ok(shown @ 1..), Ok(got @ 1..)) => {
            let is_fence = shown.min(got) > 1 << 50;
            shown.abs_diff(got) <= (shown / 2).min(5_000) || is_fence || command.contains("ALIGN")
        }
        _ => false,
    };
    let same =
        |index: usize| shown[index] == got[index] || (varies(command, shown_reply, index) && close(index));
    shown.len() == got.len() && (0..shown.len()).all(same)
}

/// Runs an example, whose lines are a `> command` and its reply in turn, on a server without keys or refusals.
pub fn assert_answers_as_shown(server: &Server, lines: &[&str], source: &str) {
    let commands: Vec<&str> =
        lines.iter().step_by(2).map(|line| line.strip_prefix("> ").expect(line)).collect();
    // Only a new server has forgotten the refusals of earlier examples.
    let fresh = commands.iter().any(|command| command.starts_with("RL.TOP")).then(|| Server::with_module(""));
    let server = fresh.as_ref().unwrap_or(server);
    server.client().expect("FLUSHALL", "OK");
    let mut cli = Command::new("redis-cli");
    cli.args(["--json", "-p", &server.port.to_string()]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut cli = cli.spawn().unwrap();
    writeln!(cli.stdin.take().unwrap(), "{}", commands.join("\n")).unwrap();
    let output = String::from_utf8(cli.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(output.lines().count() * 2, lines.len(), "{source}: {output}");
    for ((command, shown), got) in commands.iter().zip(lines.iter().skip(1).step_by(2)).zip(output.lines()) {
        let shown = shown.split("  #").next().unwrap().trim_end();
        // A reply that is cut short with `...` shows only its start.
        let is_start = shown.split_once("...").is_some_and(|(start, _)| got.starts_with(start));
        assert!(is_start || agrees(command, shown, got), "{source}: {command}\nshown {shown}\n  got {got}");
    }
}

#[test]
fn every_example_answers_as_shown() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let server = Server::with_module("rl.cl-throttle yes");
    let mut checked = 0;
    for page in
        pages.filter(|page| page.extension().is_some_and(|end| end == "md")).chain([root.join("README.md")])
    {
        for block in fs::read_to_string(&page).unwrap().split("```console\n").skip(1) {
            let lines: Vec<&str> = block.lines().take_while(|line| *line != "```").collect();
            assert_answers_as_shown(&server, &lines, &page.to_string_lossy());
            checked += lines.len() / 2;
        }
    }
    assert!(checked > 50, "only {checked} examples were found");
}
