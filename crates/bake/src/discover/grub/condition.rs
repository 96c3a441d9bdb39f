//! Whether a command would run, as far as that can be known before GRUB does.

use super::variables::unknown_cause;

/// A three-valued truth: `Ok` if it is known, or else `Err` with what it depends on.
pub type Outcome = Result<bool, String>;

fn and(one: Outcome, other: Outcome) -> Outcome {
    if other == Ok(false) { other } else { one.and_then(|holds| Ok(holds && other?)) }
}

fn not(outcome: Outcome) -> Outcome {
    outcome.map(|holds| !holds)
}

/// The `if`s and loops around a command, the innermost last.
pub struct Branches(Vec<Branch>);

struct Branch {
    /// Whether its commands run.
    runs: Outcome,
    /// Whether the next `elif` or `else` is reached.
    rest: Outcome,
}

impl Branches {
    pub fn new(runs: Outcome) -> Self {
        Self(vec![Branch { runs, rest: Ok(false) }])
    }

    pub fn runs(&self) -> Outcome {
        self.0.last().map_or(Ok(true), |branch| branch.runs.clone())
    }

    /// Handles `word` if it is a reserved one, and returns whether it is. `status` is the result of
    /// the command before it.
    pub fn step(&mut self, word: &str, status: &Outcome) -> bool {
        let runs = self.runs();
        let is_inside = self.0.len() > 1;
        match (word, self.0.last_mut().filter(|_| is_inside)) {
            ("if", _) => self.0.push(Branch { rest: runs.clone(), runs }),
            ("for" | "while" | "until", _) => {
                self.0.push(Branch { runs: and(runs, Err("a loop".into())), rest: Ok(false) });
            }
            ("then", Some(branch)) => {
                branch.runs = and(runs.clone(), status.clone());
                branch.rest = and(runs, not(status.clone()));
            }
            ("elif" | "else", Some(branch)) => branch.runs = branch.rest.clone(),
            ("fi" | "done", Some(_)) => drop(self.0.pop()),
            _ => return word == "do",
        }
        true
    }
}

/// Evaluates GRUB's `test` on strings, and on files through `exists`. `None` if the result cannot
/// be known, or needs an operator that menus do not use to choose their entry.
pub fn test(arguments: &[&str], exists: impl Fn(&str) -> Option<bool>) -> Option<bool> {
    let all = |results: Vec<Option<bool>>, decisive: bool| match results.contains(&Some(decisive)) {
        true => Some(decisive),
        false => results.iter().all(Option::is_some).then_some(!decisive),
    };
    let simple = |term: &[&str]| {
        let negations = term.iter().take_while(|&&word| word == "!").count();
        let result = match term[negations..] {
            ["-e" | "-f" | "-s" | "-d", path] => exists(path)?,
            _ if term.iter().any(|word| unknown_cause(word).is_some()) => return None,
            [] | ["-n"] => false,
            ["-z"] => true,
            [text] | ["-n", text] => !text.is_empty(),
            ["-z", text] => text.is_empty(),
            [left, "=" | "==", right] => left == right,
            [left, "!=", right] => left != right,
            _ => return None,
        };
        Some(result ^ (negations % 2 == 1))
    };
    let conjunction =
        |terms: &[&str]| all(terms.split(|&w| w == "-a").map(simple).collect(), false);
    if arguments.contains(&"(") {
        return None;
    }
    all(arguments.split(|&word| word == "-o").map(conjunction).collect(), true)
}
