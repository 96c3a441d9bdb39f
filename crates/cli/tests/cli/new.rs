//! `new`, `schema` and `completions`. The system tests build and boot what `new` makes.

use crate::shell::Shell;

#[test]
fn a_new_appliance_lacks_only_its_fetch_even_with_every_comment_taken_up() {
    let shell = Shell::new();
    shell.ok("hardtack new app --guests debian,busybox,alpine,debian
        hardtack schema | cmp - app/appliance.schema.json");
    let unfetched = ["busybox and alpine and debian have not been fetched"];
    shell.fails("cd app; hardtack check", &unfetched);
    shell.fails(
        r"cd app; sed -i -E 's/^# ([a-z_]+ = |\[)/\1/' appliance.toml
        grep -qx '\[guests.own\]' appliance.toml; hardtack build",
        &unfetched,
    );
}

#[test]
fn new_overwrites_nothing() {
    let shell = Shell::new();
    shell.fails(
        "mkdir app; echo mine | tee app/.gitignore >app/build.rs; hardtack new app --cargo",
        &["app/build.rs is there already"],
    );
    assert_eq!(shell.ok("echo $(ls -A app)"), ".gitignore build.rs\n");
    assert_eq!(shell.ok("cd app; hardtack new . 2>/dev/null; cat .gitignore"), "mine\n");
    shell.fails("hardtack new app", &["app/appliance.toml is there already"]);
    shell.fails("hardtack new 'my app' --cargo", &["cannot be named \"my app\""]);
    shell.ok("test ! -e 'my app'");
}

#[test]
fn a_new_project_is_a_workspace_that_cargo_accepts() {
    let shell = Shell::new();
    shell.says(
        "hardtack new shop --cargo --guests alpine,debian; cd shop
        cargo metadata --no-deps --offline --format-version 1; grep ^package appliance.toml",
        &[r#""name":"shop-host""#, r#""features":{"alpine":[],"debian":[]}"#, "package = \"host\""],
    );
}

#[test]
fn bash_completes_commands_and_options() {
    let complete = "source <(hardtack completions bash); set +e
        COMP_WORDS=(hardtack insp) COMP_CWORD=1; _hardtack hardtack insp hardtack; echo $COMPREPLY
        COMP_WORDS=(hardtack run --off) COMP_CWORD=2; _hardtack hardtack --off run; echo $COMPREPLY";
    assert_eq!(Shell::new().ok(complete), "inspect\n--offline\n");
}
