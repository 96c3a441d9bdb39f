//! A container's process, from its start to its end.

use hardtack_system_tests::{Appliance, Qemu, command, folder, pack_programs, products, sh};

use crate::support::{and_container, data_on, image, make_disk, on_partition, with_disk};

/// It fails at its first boot, and serves at its second.
const LIFE: &str = r#"if [ ! -e /data/booted ]; then touch /data/booted /tmp/change; exit 3; fi
echo "id: $(id -u) $(id -G), in $PWD, home $HOME, on $(hostname)"
echo "env: $KEPT, $CHANGED, $NUMBER; arguments: $#, $2"
echo "volume: $(stat -c '%u:%g %a' /data)" $(ls /data) "$(cat /data/ration); tmp: $(ls /tmp)."
echo "files: $(cat /etc/motd /etc/issue)" >/dev/stdout
echo "mounts:" $(awk '$2 ~ /^.(proc|sys|dev|dev.shm)$/ { print $3 }' /proc/mounts | sort)
echo "watchdog: $(cat /sys/class/watchdog/watchdog0/state); clock: $(cat /sys/class/ptp/ptp0/clock_name)"
orphan=$(sh -c 'true & echo $!'); while [ -e "/proc/$orphan" ]; do :; done
trap 'echo stopping >/data/last; exit 0' USR1
httpd -p 80 -h /data
wget -qO /dev/shm/page http://app.hardtack.internal/ration
echo "page: $(cat /dev/shm/page)"
sleep 1d & wait"#;

#[test]
fn a_container_lives_as_its_image_and_its_keys_say() {
    let options = "--config.user app --config.workingdir /data --config.stopsignal SIGUSR1 \
                   --config.env={KEPT=kept,CHANGED=old} --config.entrypoint start";
    image("app", LIFE, options);
    make_disk(&["data"]);
    sh("mkdir etc; echo old >etc/motd; echo ' there' >etc/issue");
    let appliance = and_container(Appliance::default(), "app")
        .set("env", "{ CHANGED = 'a \"new\" $one', NUMBER = 8080 }")
        .set("command", "'one \"two words\"'")
        .set("files", "{ '/etc/motd' = { text = 'hello' }, '/etc' = 'etc' }")
        .set("volumes", &data_on("data"))
        .set("ready", "{ port = 80 }")
        .network("default", "uplink = 'none'");
    let mut machine = with_disk(appliance.qemu()).boot();
    machine.expect("hardtack: app stopped: exit status 3");
    machine.expect_lines("the page, and readiness", |lines| {
        ["[app] page: biscuit", "hardtack: app is ready"]
            .iter()
            .all(|start| lines.iter().any(|line| line.starts_with(start)))
    });
    for line in [
        "id: 70 71 9, in /data, home /home/app, on app",
        "env: kept, a \"new\" $one, 8080; arguments: 2, two words",
        "volume: 70:71 750 booted ration biscuit; tmp: .",
        "files: hello there",
        "mounts: devtmpfs proc sysfs tmpfs",
        "watchdog: active; clock: KVM virtual PTP",
    ] {
        assert!(
            machine.lines().contains(&format!("[app] {line}")),
            "{line}: {:#?}",
            machine.lines()
        );
    }

    machine.monitor("system_powerdown");
    machine.expect("hardtack: app stopped: exit status 0");
    machine.expect_power_off();
    let state =
        "e2fsck -fn part >&2; debugfs -R 'cat last' part; ! dumpe2fs -h part | grep needs_recovery";
    assert_eq!(on_partition(0, state), "stopping");
}

#[test]
#[ignore = "slow"]
fn a_distroless_image_runs_with_one_program() {
    pack_programs(&["printenv"]);
    sh("umoci init --layout image; umoci new --image image:bare
        tar -cf layer.tar --owner=0 --group=0 -C root .; umoci raw add-layer --image image:bare layer.tar
        umoci config --image image:bare --config.user 65532 --config.entrypoint /bin/printenv
        skopeo copy -q oci:image:bare docker-archive:bare.tar");
    let appliance = Appliance::default().and_container("bare", "docker-archive:bare.tar");
    let mut machine = appliance.set("net", "false").boot();
    machine.expect("hardtack: bare stopped: exit status 0");
    assert!(machine.lines().contains(&"[bare] HOSTNAME=bare".into()));
    machine.expect_power_off();
}

#[test]
#[ignore = "slow"]
fn a_process_has_the_terminal_and_its_last_words_arrive() {
    // The fields are the process's group, and the terminal's foreground group.
    image("app", "set -- $(cat /proc/$$/stat); [ $5 = $8 ] && exec seq 900", "");
    let mut machine = and_container(Appliance::default(), "app").set("net", "false").boot();
    machine.expect("hardtack: app stopped: exit status 0");
    assert!(machine.lines().contains(&"[app] 900".into()), "{:#?}", machine.lines());
}

#[test]
#[ignore = "slow"]
fn a_probe_holds_others_back_and_a_deaf_process_is_killed() {
    image(
        "slow",
        "trap '' TERM; until [ -e /tmp/probed ]; do :; done; touch /tmp/up; exec sleep 1d",
        "",
    );
    image("next", "echo next runs; exec sleep 1d", "");
    let probe = "{ command = ['sh', '-c', 'test -e /tmp/up || ! touch /tmp/probed'] }";
    let appliance = Appliance::default().set_host("power_button_grace", "'9s'");
    let appliance = and_container(appliance, "slow").set("ready", probe).set("net", "false");
    let mut machine =
        and_container(appliance, "next").set("after", "'slow'").set("net", "false").boot();
    machine.expect("hardtack: slow is ready");
    machine.expect("hardtack: next started");
    machine.expect_lines("next", |lines| lines.contains(&"[next] next runs".into()));
    machine.monitor("system_powerdown");
    machine.expect("hardtack: next stopped: power-off");
    machine.expect("hardtack: slow stopped: killed by signal 9");
}

#[test]
#[ignore = "slow"]
fn another_kernel_runs_it_with_its_own_modules() {
    image("app", "exit 7", "");
    let stock = products("images/guests/container.toml");
    sh(&format!("cp '{}'/{{kernel,modules}} .", stock.display()));
    let appliance = |initrd| {
        let appliance = and_container(Appliance::default(), "app").set("kernel", "'kernel'");
        appliance.set("initrd", initrd).set("net", "false").set("restart", "'never'")
    };
    appliance("'modules'").boot().expect("hardtack: app stopped: exit status 7");
    let mut machine = appliance("[]").boot();
    machine.expect("hardtack: app stopped: exit status 125");
    assert!(machine.lines().iter().any(|line| line.contains("the kernel needs virtio-blk")));
}

#[test]
#[ignore = "slow"]
fn a_container_runs_on_vt_x() {
    image("app", "exit 7", "");
    let mut machine =
        and_container(Appliance::default(), "app").set("net", "false").bochs().slow().boot();
    machine.expect("hardtack: app stopped: exit status 7");
}

/// A `docker-archive` with a health check, which umoci cannot write, in a Compose file's project.
#[test]
#[ignore = "slow"]
fn a_compose_file_boots_in_the_order_of_its_health_checks() {
    // The clock is wrong until the init has corrected it.
    let script = "date -s 2001-01-01; until [ $(date +%Y) -gt 2001 ]; do sleep 1; done
        httpd -h /data; exec sleep 1d";
    image("db", script, "");
    sh(&format!(
        r#"mkdir saved; skopeo copy -q oci:image:db docker-archive:plain.tar; tar -xf plain.tar -C saved
        check='{{ "Test": ["CMD-SHELL", "wget -q -O - localhost/ration"] }}'
        jq ".config.Healthcheck = $check" saved/$(jq -r '.[0].Config' saved/manifest.json) >config
        name=$(sha256sum <config | cut -c -64).json; mv config saved/$name
        jq ".[0].Config = \"$name\"" saved/manifest.json >manifest; mv -f manifest saved/manifest.json
        tar -cf db.tar -C saved .; mv plain.tar app.tar
        echo 'services:
          db: {{ build: ., mem_limit: 128m }}
          app:
            build: .
            mem_limit: 128m
            command: sh -c "echo got $$(wget -qO - db/ration)"
            depends_on: {{ db: {{ condition: service_healthy }} }}' >compose.yaml
        export HARDTACK_FULL_HOST=1
        '{0}' new --from compose.yaml; '{0}' build"#,
        command().display()
    ));
    let mut machine =
        Qemu::new(&["db", "app"]).file("-kernel", &folder().join("appliance.img")).boot();
    machine.expect("hardtack: db is ready");
    machine.expect("hardtack: app started");
    machine.expect("hardtack: app stopped: exit status 0");
    assert!(machine.lines().contains(&"[app] got biscuit".into()));
}
