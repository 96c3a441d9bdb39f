use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;
use std::thread;

use tempfile::TempDir;

use super::*;

/// The SHA-256 of "abc" (FIPS 180-2, B.1).
const ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

/// A folder of recipes and a cache of its own.
struct Fixture(TempDir);

impl Fixture {
    fn new() -> Self {
        Self(tempfile::Builder::new().prefix("a kitchen").tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn try_recipe(&self, name: &str, keys: &str, script: &str) -> Result<Recipe, Error> {
        let path = self.path(&format!("{name}.toml"));
        fs::write(&path, format!("description = '{name}'\nscript = '{name}.sh'\n{keys}")).unwrap();
        fs::write(path.with_extension("sh"), script).unwrap();
        Recipe::load_with_cache(&path, &self.path("cache"))
    }

    fn recipe(&self, name: &str, keys: &str, script: &str) -> Recipe {
        self.try_recipe(name, keys, script).unwrap()
    }

    fn downloading(&self, url: &str) -> Recipe {
        let keys =
            format!("downloads.file = {{ url = '{url}', sha256 = '{}' }}", ABC.to_uppercase());
        self.recipe("guest", &keys, r#"mv file "$OUT/kernel""#)
    }

    /// Fetches, expecting a failure that leaves nothing in the cache but a lock file.
    fn fetch_error(&self, recipe: &Recipe) -> Error {
        let error = recipe.fetch(&mut |_| ()).unwrap_err();
        assert_eq!(recipe.products(), None);
        assert!(!self.path("cache/scratch").join(&recipe.key).exists());
        error
    }
}

/// Answers one request on loopback, and returns its URL.
fn serve(response: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/file", listener.local_addr().unwrap());
    thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
        write!(stream, "HTTP/1.1 {response}").unwrap();
    });
    url
}

fn kernel(recipe: &Recipe) -> String {
    fs::read_to_string(recipe.fetch(&mut |_| ()).unwrap().join("kernel")).unwrap()
}

#[test]
fn a_download_is_fetched_once() {
    let (fixture, url) = (Fixture::new(), serve("200 OK\r\nContent-Length: 3\r\n\r\nabc"));
    let recipe = fixture.downloading(&url);
    assert_eq!(recipe.products(), None);
    assert!(!fixture.path("cache").exists());

    let mut steps = [Progress::Making("guest"), Progress::Downloading(&url)].into_iter();
    let folder = recipe.fetch(&mut |step| assert_eq!(Some(step), steps.next())).unwrap();
    assert_eq!(steps.next(), None);
    assert_eq!(fixture.downloading(&url).products(), Some(folder));
    assert_eq!(kernel(&recipe), "abc");
}

#[test]
fn a_wrong_hash_is_refused() {
    let fixture = Fixture::new();
    let error = fixture.fetch_error(&fixture.downloading(&serve("200 OK\r\n\r\nabd")));
    assert!(
        matches!(error, Error::WrongHash { expected, found, .. } if expected == ABC && found != ABC)
    );
}

#[test]
fn a_missing_or_cut_download_is_refused() {
    for response in ["404 Not Found\r\n\r\nabc", "200 OK\r\nContent-Length: 9\r\n\r\nabc"] {
        let fixture = Fixture::new();
        let error = fixture.fetch_error(&fixture.downloading(&serve(response)));
        assert!(matches!(error, Error::Download { .. }), "{error}");
    }
}

#[test]
fn a_script_fails_with_any_of_its_commands() {
    let fixture = Fixture::new();
    let recipe = fixture.recipe("guest", "", r#"touch "$OUT/kernel"; false | true; true"#);
    assert!(matches!(fixture.fetch_error(&recipe), Error::Script { .. }));
}

#[test]
fn a_script_must_make_something() {
    let fixture = Fixture::new();
    assert!(matches!(
        fixture.fetch_error(&fixture.recipe("guest", "", "")),
        Error::NoProducts { .. }
    ));
}

#[test]
fn missing_tools_are_all_named() {
    let fixture = Fixture::new();
    let recipe = fixture.recipe("guest", "tools = ['no-oven', 'bash', 'no-flour']", "");
    assert!(fixture.fetch_error(&recipe).to_string().ends_with(": no-oven, no-flour"));
}

#[test]
fn two_files_cannot_share_a_name() {
    let fixture = Fixture::new();
    let recipe = fixture.recipe("guest", "files = ['./guest.sh']", "");
    assert!(
        matches!(fixture.fetch_error(&recipe), Error::Clash { name, .. } if name == "guest.sh")
    );
}

#[test]
fn products_follow_everything_they_are_made_from() {
    let fixture = Fixture::new();
    let made = |file: &str, word: &str, base: &str, last: &str| {
        fs::write(fixture.path("file"), file).unwrap();
        fixture.recipe("base", "", &format!(r#"echo {base} >"$OUT/part""#));
        let keys = format!("files = ['file']\nenv.WORD = '{word}'\nneeds.base = 'base.toml'");
        let script = format!(r#"echo -n $(<file) $WORD $(<base/part) {last} >"$OUT/kernel""#);
        kernel(&fixture.recipe("guest", &keys, &script))
    };
    assert_eq!(made("a", "b", "c", "d"), "a b c d");
    assert_eq!(made("A", "b", "c", "d"), "A b c d");
    assert_eq!(made("a", "B", "c", "d"), "a B c d");
    assert_eq!(made("a", "b", "C", "d"), "a b C d");
    assert_eq!(made("a", "b", "c", "D"), "a b c D");
    let inputs = Recipe::load_with_cache(&fixture.path("guest.toml"), &fixture.path("cache"));
    let names = ["guest.toml", "guest.sh", "file", "base.toml", "base.sh"];
    assert_eq!(inputs.unwrap().inputs(), names.map(|name| fixture.path(name)));
}

#[test]
fn a_stand_in_serves_until_the_real_thing_is_fetched() {
    let fixture = Fixture::new();
    let copy = fixture.recipe("copy", "", r#"echo from=copy >"$OUT/cmdline""#);
    let real =
        fixture.recipe("real", "stand_in = 'copy.toml'", r#"echo from=real >"$OUT/cmdline""#);
    assert_eq!(real.cmdline(), None);
    copy.fetch(&mut |_| ()).unwrap();
    assert_eq!(real.cmdline().unwrap(), "from=copy");
    let watched = real.inputs();
    assert!(watched.iter().all(|input| input.exists()));

    let folder = real.fetch(&mut |_| ()).unwrap();
    assert_eq!(real.cmdline().unwrap(), "from=real");
    assert!(watched.iter().any(|input| folder.starts_with(input)));
}

#[test]
fn a_second_fetch_waits_for_the_first() {
    let fixture = Fixture::new();
    let recipe = &fixture.recipe("guest", "", r#"echo -n once >>"$OUT/kernel""#);
    let (waiting, is_waiting) = mpsc::channel();
    thread::scope(|scope| {
        let second = move |waiting: mpsc::Sender<()>| {
            recipe.fetch(&mut |step| {
                assert_eq!(step, Progress::Waiting);
                waiting.send(()).unwrap();
            })
        };
        let mut waiting = Some(waiting);
        let mut start_second = |_: Progress| {
            let waiting = waiting.take().unwrap();
            scope.spawn(move || second(waiting).unwrap());
            is_waiting.recv().unwrap();
        };
        recipe.fetch(&mut start_second).unwrap();
    });
    assert_eq!(kernel(recipe), "once");
}

#[test]
fn an_interrupted_fetch_leaves_no_trace_in_the_next() {
    let fixture = Fixture::new();
    let recipe = fixture.recipe("guest", "", r#"echo -n whole >>"$OUT/kernel""#);
    let left = fixture.path("cache/scratch").join(&recipe.key).join("out");
    fs::create_dir_all(&left).unwrap();
    fs::write(left.join("kernel"), "half").unwrap();
    assert_eq!(recipe.products(), None);
    assert_eq!(kernel(&recipe), "whole");
}

#[test]
fn mistakes_are_pointed_at() {
    for (keys, culprit) in [
        ("tool = []".into(), "tool"),
        ("downloads.file = { url = '', sha256 = 'abc' }".into(), "'abc'"),
        (format!("downloads.'../file' = {{ url = '', sha256 = '{ABC}' }}"), "'../file'"),
    ] {
        let error = Fixture::new().try_recipe("guest", &keys, "").unwrap_err();
        let Error::Invalid { text, span: Some(span), .. } = error else { panic!("{error}") };
        assert_eq!(&text.inner()[span.offset()..][..span.len()], culprit);
    }
}

#[test]
fn a_recipe_cannot_need_itself() {
    let error = Fixture::new().try_recipe("guest", "needs.own = './guest.toml'", "").unwrap_err();
    assert!(matches!(error, Error::Cycle { .. }));
}

#[test]
fn crlf_and_a_bom_are_accepted() {
    let fixture = Fixture::new();
    let path = fixture.recipe("guest", "", "").path;
    fs::write(&path, "\u{feff}description = 'salt'\r\nscript = 'guest.sh'\r\n").unwrap();
    assert_eq!(
        Recipe::load_with_cache(&path, &fixture.path("cache")).unwrap().description(),
        "salt"
    );
}

#[test]
fn packages_reach_the_script_and_the_cache_key() {
    let fixture = Fixture::new();
    let script = r#"printf %s "$PACKAGES" >"$OUT/list""#;
    let keys = "takes_packages = true\nenv.PACKAGES = 'own'";
    let plain = || fixture.recipe("guest", keys, script);
    let with = |names: &[&str]| {
        plain().with_packages(&names.iter().map(|&name| name.into()).collect()).unwrap()
    };
    let list = |recipe: Recipe| fs::read_to_string(recipe.fetch(&mut |_| ()).unwrap().join("list"));
    assert_eq!(list(plain()).unwrap(), "own");
    assert_eq!(with(&["jq"]).products(), None);
    assert_eq!(list(with(&["jq"])).unwrap(), "own jq");
    assert_eq!(list(with(&["jq", "curl"])).unwrap(), "own curl jq");
    assert!(with(&["curl", "jq", "curl"]).products().is_some());
}

#[test]
fn a_stand_in_must_have_the_same_packages() {
    let (fixture, jq) = (Fixture::new(), BTreeSet::from(["jq".into()]));
    let script = r#"touch "$OUT/kernel""#;
    let guest = || {
        let keys = "takes_packages = true\nstand_in = 'copy.toml'";
        fixture.recipe("guest", keys, script).with_packages(&jq).unwrap()
    };
    for keys in ["", "takes_packages = true"] {
        fixture.recipe("copy", keys, script).fetch(&mut |_| ()).unwrap();
        assert_eq!(guest().products(), None);
    }
    let copy = fixture.recipe("copy", "takes_packages = true", script).with_packages(&jq).unwrap();
    let products = copy.fetch(&mut |_| ()).unwrap();
    assert_eq!(guest().products(), Some(products));
}
