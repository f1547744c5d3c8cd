//! What follows from giving a step's `run` to `sh -c`.

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};

/// The signals of a crash. A shell reports one as the status 128 + N.
pub const CRASH_SIGNALS: [i32; 7] = [SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL, SIGTRAP, SIGSYS];

/// Words that the shell acts on by itself.
const OWN_WORDS: &str = "! . : [ [[ { alias bg break case cd command continue declare echo eval exec exit \
    export false fg for getopts hash if jobs kill let local printf pwd read readonly return set shift source \
    test time times trap true type ulimit umask unalias unset until wait while";

/// Has the shell become the program if the script is one plain command, as bash does and dash does
/// not. The step's signals, and its ending, are then the program's own.
pub fn without_needless_shell(script: &str) -> String {
    let (command, mut words) = (script.trim(), script.split_whitespace());
    let is_program =
        |word: &str| !word.contains('=') && !OWN_WORDS.split(' ').any(|own| own == word);
    let is_plain = shlex::split(command).is_some()
        && !has_operator(command)
        && words.next().is_some_and(is_program);
    if is_plain { format!("exec {command}") } else { script.into() }
}

/// Whether anything outside quotes could begin a second command. `2>&1` does not.
fn has_operator(command: &str) -> bool {
    let (mut quote, mut previous) = (None, ' ');
    let mut characters = command.chars();
    while let Some(character) = characters.next() {
        match (quote, character) {
            (Some(open), _) if character == open => quote = None,
            (Some('\''), _) => {}
            (_, '\\') => _ = characters.next(),
            (_, '`') | (None, ';' | '|' | '(' | '\n' | '#') => return true,
            (Some(_), '(') if previous == '$' => return true,
            (None, '&') if !"<>".contains(previous) => return true,
            (None, '\'' | '"') => quote = Some(character),
            _ => {}
        }
        previous = character;
    }
    false
}

#[test]
fn only_one_plain_command_replaces_the_shell() {
    for script in ["./a", "a 'b; c' \"d|e\" >f 2>&1\n", "python3 -c 'a\nb'", "\"$X/a\" b=c \\;"] {
        assert_eq!(without_needless_shell(script), format!("exec {}", script.trim()));
    }
    for script in [
        "a; b",
        "a && b",
        "a | b",
        "a &",
        "a\nb",
        "X=1 a",
        "cd a",
        "exit 3",
        "a \"$(b)\"",
        "a 'b",
        "! a",
    ] {
        assert_eq!(without_needless_shell(script), script);
    }
}
