//! `new --from`: the appliance file that a Compose file gives, and what the user is told.

use std::fs;

use toml::Table;

use crate::shell::Shell;

/// Keeps the caller's variables out of the conversion.
const NEW: &str = "env -i HOME=/nowhere $SET $HARDTACK new";

struct Converted {
    text: String,
    said: String,
}

fn write(shell: &Shell, name: &str, text: &str) {
    fs::write(shell.0.path().join(name), text).unwrap();
}

/// Converts `yaml` into the folder `out`, after running the script `set_up`.
#[track_caller]
fn convert(set_up: &str, yaml: &str) -> Converted {
    let shell = Shell::new();
    write(&shell, "compose.yaml", yaml);
    let said =
        shell.ok(&format!("{set_up}\n{NEW} out --from compose.yaml >stdout; test ! -s stdout"));
    // The builder takes every key and every image's name.
    hardtack_bake::containers(&shell.0.path().join("out/appliance.toml"), &[]).unwrap();
    Converted { text: shell.ok("cat out/appliance.toml"), said }
}

impl Converted {
    /// Checks that the guests are exactly those of `expected`, where `restart` defaults to "never".
    #[track_caller]
    fn has_guests(&self, expected: &str) -> &Self {
        let mut expected: Table = expected.parse().unwrap();
        for (_, guest) in &mut expected {
            guest.as_table_mut().unwrap().entry("restart").or_insert("never".into());
        }
        let written: Table = self.text.parse().unwrap();
        assert_eq!(written["guests"].as_table(), Some(&expected), "{}", self.text);
        self
    }

    /// Checks that there is one note for each of `starts`, on standard error and as a comment.
    #[track_caller]
    fn has_notes(&self, starts: &[&str]) {
        let notes =
            Vec::from_iter(self.said.lines().take_while(|line| !line.starts_with("wrote ")));
        assert_eq!(notes.len(), starts.len(), "{}", self.said);
        for start in starts {
            let note = notes.iter().find(|note| note.starts_with(start));
            let note = note.unwrap_or_else(|| panic!("no `{start}` in:\n{}", self.said));
            assert!(self.text.contains(&format!("\n# {note}\n")), "{}", self.text);
        }
    }
}

const SHOP: &str = r#"
services:
  web:
    image: nginx:1.27
    ports:
      - 8080:80
    depends_on:
      db:
        condition: service_healthy
    restart: unless-stopped
    logging: { driver: none }
  db:
    image: postgres:17
    command: [
      "postgres", "-c", "fsync=on"
    ]
    environment:
      POSTGRES_USER: shop
      POSTGRES_PASSWORD: it's "secret"
      POSTGRES_INITDB_ARGS: --data-checksums --locale=C.UTF-8
    healthcheck:
      test: [CMD, pg_isready]
    volumes:
      - rows:/var/lib/postgresql/data
volumes:
  rows:
"#;

#[test]
fn a_typical_file_reads_well_and_keeps_its_order() {
    let Converted { text, .. } = convert("", SHOP);
    let expected = r#"[guests.web]
# left out services.web.logging
container = "nginx:1.27"
after = ["db"]
restart = "always"
forward = ["8080:80"]

[guests.db]
container = "postgres:17"
command = ["postgres", "-c", "fsync=on"]
ready = { command = ["pg_isready"] }
restart = "never"
volumes = { "/var/lib/postgresql/data" = { partition = "rows" } }

[guests.db.env]
POSTGRES_USER = "shop"
POSTGRES_PASSWORD = """it's "secret""""
POSTGRES_INITDB_ARGS = "--data-checksums --locale=C.UTF-8"
"#;
    assert!(text.ends_with(expected), "{text}");
    assert_eq!(text.parse::<Table>().unwrap()["host"]["cores"].as_str(), Some("shared"));
    assert_eq!(convert("", &format!("\u{feff}{}", SHOP.replace('\n', "\r\n"))).text, text);
}

#[test]
fn the_default_folder_is_the_current_one_and_nothing_is_overwritten() {
    let shell = Shell::new();
    write(&shell, "compose.yaml", SHOP);
    shell.says("hardtack new --from compose.yaml", &["wrote appliance.toml"]);
    shell.ok("hardtack schema | cmp - appliance.schema.json; echo mine >appliance.toml");
    shell.fails("hardtack new --from compose.yaml", &["appliance.toml is there already"]);
    assert_eq!(shell.ok("cat appliance.toml"), "mine\n");
    shell.fails("hardtack new", &["<FOLDER>"]);
    shell.fails("hardtack new app --from compose.yaml --cargo", &["cannot be used with"]);
    shell.fails("hardtack new app --from nothing.yaml", &["cannot read nothing.yaml"]);
}

#[test]
fn anchors_merge_and_scalars_stay_as_typed() {
    let yaml = r#"
x-base: &base { image: base, user: 999:999, working_dir: /srv }
x-more: &more { user: nobody, restart: "on-failure:3" }
services:
  a.b:
    image: own
    <<: [*base, *more]
    working_dir: !reset null
    environment: &env { V: 1.10, OCTAL: 0755, B: no, T: True, E: "", x-y: 1e3, S: !!str null }
  c:
    <<: *base
    environment: { <<: *env, V: 2 }
"#;
    let env = r#"OCTAL = "0755", B = "no", T = "True", E = "", x-y = "1e3", S = "null""#;
    convert("", yaml)
        .has_guests(&format!(
            r#"
            "a.b" = {{ container = "own", user = "999:999", restart = "on-failure", max_restarts = 3, env = {{ V = "1.10", {env} }} }}
            c = {{ container = "base", user = "999:999", workdir = "/srv", env = {{ V = "2", {env} }} }}"#
        ))
        .has_notes(&["left out x-base", "left out x-more"]);
}

#[test]
fn variables_come_from_the_environment_then_dotenv() {
    let set_up =
        r"SET='TAG=2 EMPTY='; printf '\xef\xbb\xbfTAG=1\r\nNAME=app\r\nBOTH=$NAME:$TAG\r\n' >.env";
    let yaml = r#"
services:
  a:
    image: ${BOTH}
    command: ["${EMPTY:-d}", "${EMPTY-d}", "${NO:-${NEITHER:-$TAG}}", "${TAG:+y}${NO+y}", "$$TAG $1 $",
              "<$UNSET>", "${NO:-{}}", "${TAG:?}", "${TAG:-$UNUSED}"]
    environment: [NAME, ABSENT, A=b=c, "${NAME}_X="]
"#;
    convert(set_up, yaml)
        .has_guests(
            r#"[a]
            container = "app:2"
            command = ["d", "", "2", "y", "$TAG $1 $", "<>", "{}", "2", "2"]
            env = { NAME = "app", A = "b=c", app_X = "" }"#,
        )
        .has_notes(&[
            "the variable UNSET is not set",
            "left out services.a.environment[1]: the variable ABSENT is not set",
            "the appliance file has values from the environment or .env: BOTH, EMPTY, NAME, TAG",
        ]);
}

#[test]
fn env_files_are_read_in_order_below_the_environment() {
    let set_up = r#"cat >a.env <<'END'
# a comment
export PLAIN = two words # a comment
HASH=a#b
SINGLE='$PLAIN\t\'s'
DOUBLE="$HASH\t\"\$x
 # y" # a comment
LATER=a
OWN=a
DROPPED=a
END
        printf 'LATER="$b" # c' >b.env"#;
    let yaml = "
services:
  a:
    image: a
    env_file: [a.env, { path: b.env, format: raw }, { path: c.env, required: false }]
    environment: { OWN: mine, DROPPED: }
";
    convert(set_up, yaml)
        .has_guests(
            r#"a.container = "a"
            [a.env]
            PLAIN = "two words"
            HASH = "a#b"
            SINGLE = "$PLAIN\\t's"
            DOUBLE = "a#b\t\"$x\n # y"
            LATER = '"$b" # c'
            OWN = "mine""#,
        )
        .has_notes(&[
            "services.a.env_file[0] was copied",
            "services.a.env_file[1] was copied",
            "left out services.a.env_file[2]: c.env does not exist",
            "left out services.a.environment.DROPPED",
        ]);
}

#[test]
fn commands_split_into_words() {
    let yaml = r#"
services:
  a:
    image: a
    entrypoint: ""
    command: >
      sh -c 'echo "$$HOME" && ls'
      #fff a\ b
  b: { image: b, entrypoint: [/init, 1], command: make && run }
  c: { image: c, command: [], entrypoint: null }
"#;
    convert("", yaml)
        .has_guests(
            r##"
            a = { container = "a", entrypoint = [], command = ["sh", "-c", 'echo "$HOME" && ls', "#fff", "a b"] }
            b = { container = "b", entrypoint = ["/init", "1"], command = ["make", "&&", "run"] }
            c = { container = "c" }"##,
        )
        .has_notes(&["services.b.command has `&&` as a plain argument", "left out services.c.command: it is empty"]);
}

#[test]
fn ports_are_forwarded_but_never_widened() {
    let yaml = r#"
services:
  a:
    image: a
    ports:
      - 22:22
      - 53:53/udp
      - 0.0.0.0:53:53
      - "[::]:53:53"
      - 9000-9001:8000-8001
      - { target: 443, published: "8443", protocol: tcp, mode: host }
      - 3000
      - 80
  b:
    image: b
    ports:
      - 80:8080
      - 127.0.0.1:5432:5432
      - 127.0.0.1::81
      - "[::1]:82:82"
      - "::1:83:83"
      - { target: 84, published: 84, host_ip: 192.168.1.2 }
      - 85:85/sctp
  c: { image: c, network_mode: none, ports: [86:86] }
"#;
    convert("", yaml)
        .has_guests(
            r#"
            a.container = "a"
            a.forward = ["22:22", "53:53/udp", "53:53", "9000-9001:8000-8001", "8443:443", "3000:3000"]
            b = { container = "b", forward = ["80:8080"] }
            c = { container = "c", net = false }"#,
        )
        .has_notes(&[
            "left out services.a.ports[5].mode",
            "services.a.ports[6] became \"3000:3000\"",
            "left out services.a.ports[7]",
            "left out services.b.ports[1]: it listens only on 127.0.0.1",
            "left out services.b.ports[2]: it listens only on 127.0.0.1",
            "left out services.b.ports[3]: it listens only on ::1",
            "left out services.b.ports[4]: it listens only on ::1",
            "left out services.b.ports[5]: it listens only on 192.168.1.2",
            "left out services.b.ports[6]: only TCP and UDP",
            "left out services.c.ports",
        ]);
}

#[test]
fn mounts_become_files_and_partitions() {
    let yaml = "
services:
  a:
    image: a
    volumes:
      - ./site:/srv/www/:ro,z
      - ./site/index.html:/etc/page
      - { type: bind, source: site, target: /work }
      - ./data:/data
      - ~/absent:/absent:ro
      - { type: volume, source: maps, target: /maps, read_only: true, volume: { nocopy: true } }
      - /cache
      - ./engine.sock:/run/engine.sock
      - ./shm:/dev/shm
    secrets: [key]
    configs: [{ source: motd, target: /etc/motd, mode: 0440 }]
  b: { image: b, volumes: [maps:/maps:ro] }
volumes: { maps: { driver: local }, spare: }
secrets: { key: { file: site/index.html } }
configs: { motd: { content: hello } }
";
    convert("mkdir site; touch site/index.html", yaml)
        .has_guests(
            r#"
            b = { container = "b", volumes."/maps" = { partition = "maps", read_only = true } }
            [a]
            container = "a"
            volumes."/data" = { partition = "a-data" }
            volumes."/maps" = { partition = "maps", read_only = true }
            [a.files]
            "/srv/www" = "../site"
            "/etc/page" = "../site/index.html"
            "/work" = "../site"
            "/absent" = "~/absent"
            "/etc/motd" = { text = "hello" }
            "/run/secrets/key" = "../site/index.html""#,
        )
        .has_notes(&[
            "services.a.volumes[0] adds to what the image has in /srv/www",
            "services.a.volumes[2] adds to what the image has in /work",
            "services.a.volumes[1] became a copy of ./site/index.html",
            "services.a.volumes[2] became a copy of site",
            "services.a.volumes[3] became the partition a-data",
            "services.a.volumes[4] needs ~/absent",
            "services.a.volumes[5] is read-only",
            "left out services.a.volumes[5].volume",
            "left out services.a.volumes[6]",
            "left out services.a.volumes[7]",
            "left out services.a.volumes[8]: a guest has its own /dev",
            "services.a.secrets[0] is in `files`",
            "left out services.a.configs[0].mode",
            "services.b.volumes[0] is read-only",
            "left out volumes.maps.driver",
            "left out volumes.spare",
        ]);
}

#[test]
fn paths_lead_from_where_the_appliance_really_is() {
    let set_up = "mkdir -p far/away; ln -s far/away out; touch conf";
    convert(set_up, "services: { a: { image: a, volumes: [./conf:/conf:ro] } }")
        .has_guests(r#"a = { container = "a", files."/conf" = "../../conf" }"#);
}

#[test]
fn dependencies_give_order_and_readiness() {
    let yaml = "
services:
  app:
    image: a
    links: [cache:redis]
    depends_on:
      db: { condition: service_healthy, restart: true }
      queue: { condition: service_healthy }
      migrate: { condition: service_completed_successfully }
      debug: { condition: service_started, required: false }
  db: { image: a, healthcheck: { test: pg_isready -U $$USER, interval: 5s } }
  queue: { image: a }
  migrate: { image: a, depends_on: [db] }
  cache: { image: a, profiles: [fast], healthcheck: { test: [CMD, ping] } }
  debug: { image: a, profiles: [debug] }
";
    convert("SET=COMPOSE_PROFILES=x,fast", yaml)
        .has_guests(
            r#"
            app = { container = "a", after = ["db", "queue", "migrate", "cache"] }
            db = { container = "a", ready.command = ["/bin/sh", "-c", "pg_isready -U $USER"] }
            queue = { container = "a", ready.healthcheck = true }
            migrate = { container = "a", after = ["db"], ready = "(never ready: the others wait for its exit)" }
            cache = { container = "a" }"#,
        )
        .has_notes(&[
            "left out services.debug: COMPOSE_PROFILES=debug",
            "left out services.app.depends_on.debug",
            "left out services.app.depends_on.db.restart",
            "services.app.links[0] lost the alias redis",
            "left out services.db.healthcheck.interval",
            "services.migrate is awaited until it exits",
            "left out services.cache.healthcheck",
        ]);
}

#[test]
fn limits_builds_and_unknown_keys() {
    let yaml = r#"
version: "3.8"
services:
  a: { build: { context: . }, mem_limit: 1.5GB, cpus: 2.0 }
  b:
    image: b
    deploy:
      resources: { limits: { memory: 50M, cpus: "0.5", pids: 9 }, reservations: { memory: 1M } }
      restart_policy: { condition: on-failure, max_attempts: 2 }
  c: { image: c, mem_limit: 2147483648, "odd\n[key]": 1 }
"#;
    convert("touch compose.override.yaml", yaml)
        .has_guests(
            r#"
            a = { container = "docker-archive:a.tar", memory = "1536M", cpus = 2 }
            b = { container = "b", memory = "128M", cpus = 1, restart = "on-failure", max_restarts = 2 }
            c = { container = "c", memory = "2G" }"#,
        )
        .has_notes(&[
            "left out version",
            "left out compose.override.yaml",
            "left out services.a.build: in the appliance's folder, run `docker compose -f \
             ../compose.yaml -p appliance build a && docker save -o a.tar appliance-a`",
            "services.b.deploy.resources.limits.memory became 128M",
            "services.b.deploy.resources.limits.cpus became 1",
            "left out services.b.deploy.resources.limits.pids",
            "left out services.b.deploy.resources.reservations",
            r"left out services.c.odd\n[key]",
        ]);
}

#[test]
fn what_cannot_work_is_refused_with_its_cause() {
    let shell = Shell::new();
    let refused = |yaml: &str, words: &str| {
        write(&shell, "compose.yaml", yaml);
        shell.fails(&format!("{NEW} out --from compose.yaml"), &[words, "help: "]);
        assert!(!shell.0.path().join("out").exists());
    };
    let two =
        |a: &str, b: &str| format!("services:\n  a: {{ image: a, {a} }}\n  b: {{ image: b, {b} }}");
    let many = |count, item: &dyn Fn(usize) -> String| String::from_iter((1..=count).map(item));
    for (a, b, words) in [
        (
            "volumes: [v:/a]",
            "volumes: [v:/b]",
            "compose.yaml:3: services.b.volumes[0] shares \"v\"",
        ),
        ("volumes: [v:/a]", "volumes: [v:/b:ro]", "with services.a.volumes[0]"),
        ("volumes: [./new:/a]", "volumes: [./new:/b]", "shares \"./new\""),
        ("volumes: [./new:/a]", "volumes: [a-new:/b]", "needs the partition \"a-new\""),
        ("volumes: [v:/a, w:/a/]", "", "a second mount at /a"),
        ("volumes: [v:data]", "", "cannot be mounted at \"data\""),
        (&format!("volumes: [{}:/a]", "v".repeat(37)), "", "up to 36"),
        (
            &format!("volumes: [{}]", many(16, &|n| format!("v{n}:/{n},"))),
            "",
            "limit of 15 volumes",
        ),
        ("ports: [80-90:80-90]", "ports: [85:1]", "a port that services.a.ports[0] has"),
        ("ports: [65536:80]", "", "the port \"65536\""),
        ("ports: [80-81:80-82]", "", "ranges of different lengths"),
        ("ports: [localhost:80:80]", "", "\"localhost\" for its IP address"),
        ("ports: [127.0.0.1:80]", "", "the port \"127.0.0.1\""),
        (&format!("ports: [{}]", many(256, &|n| format!("{n}:1,"))), "", "limit of 255 forwards"),
        ("depends_on: [b]", "depends_on: [a]", "in a circle"),
        ("depends_on: [b]", "profiles: [x]", "not a service that starts"),
        (
            "depends_on: { b: { condition: service_healthy } }",
            "healthcheck: { disable: true }",
            "disabled",
        ),
        ("user: '${WHO:?say who}'", "", "WHO is required: say who"),
        ("user: '${WHO/a/b}'", "", "no `${WHO/a/b}`"),
        ("command: echo 'a", "", "ends inside a quote"),
        ("environment: [A: b]", "", "environment[0] is not text"),
        ("env_file: absent.env", "", "\"absent.env\", which does not exist"),
        ("mem_limit: 2t", "", "up to 1T"),
        ("cpus: 65", "", "up to 64"),
        ("restart: sometimes", "", "cannot be \"sometimes\""),
        ("image: again", "", "\"image\" is there twice"),
    ] {
        refused(&two(a, b), words);
    }
    refused("", "the file is empty");
    refused("web: { image: a }", "has no `services`");
    refused("services:\n\ta: b", "compose.yaml:2: this is not YAML");
    refused("services: { a: { extends: b } }", "docker compose config");
    refused("services: { _a: { image: a } }", "a name that a guest cannot have");
    refused(&format!("services: {{ {}: {{ image: a }} }}", "a".repeat(33)), "up to 32");
    refused(&format!("services:\n{}", many(65, &|n| format!("  s{n}: {{}}\n"))), "the limit is 64");
    refused(&format!("{SHOP}---\n{SHOP}"), "a second YAML document");
    refused("s\0e\0", "not UTF-8");
    refused(&"#".repeat((1 << 20) + 1), "over the limit of 1M");
    refused(&format!("{}: 1", "k".repeat(256)), "over 255 bytes");
    refused(&"- ".repeat(100), "nests over 64 deep");
    let doubling = many(40, &|n| format!("k{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    refused(&format!("k0: &a0 x\n{doubling}"), "aliases expand to over 16M");
    write(&shell, ".env", &format!("A=a\n{}", "A=$A$A\n".repeat(40)));
    refused(SHOP, "variables expand to over 16M");
    write(&shell, ".env", "A=1\nB='open\n");
    refused(SHOP, ".env:2");
}
