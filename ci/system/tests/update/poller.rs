//! The stock guest that polls a `url`, on a closed LAN with nginx, dnsmasq and rsyslog.

use std::fs;

use hardtack_system_tests::{folder, products, sh, until};

use crate::support::{expect_rollback, expect_update, machine, make_disks, path, release, tiny};

const NGINX: &str = "user root root; daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
    http { access_log requests; client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
        uwsgi_temp_path .; scgi_temp_path .;
        server { listen 80; listen 443 ssl; ssl_certificate ca.pem; ssl_certificate_key ca.key; root .; } }";

#[test]
#[ignore = "slow"]
fn it_fetches_by_http_and_https_and_an_image_that_cannot_is_rolled_back() {
    fs::write(folder().join("nginx.conf"), NGINX).unwrap();
    sh(
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=ops -addext subjectAltName=DNS:ops.example \
            -keyout ca.key -out ca.pem 2>&1",
    );
    let shop = || tiny("spin").set_host("syslog", "'192.0.2.1'");
    let https = "url = 'https://ops.example/shop.img'\nevery = '2s'\ntrial = '1s'";
    release(
        shop().set_host("power_button_grace", "'20s'"),
        "first",
        "url = 'http://ops.example/shop.img'\nevery = '2s'\nspread = '2s'",
        &[],
    );
    release(shop(), "second", &format!("{https}\nca = 'ca.pem'"), &[]);
    release(shop(), "distrustful", &format!("{https}\ndeadline = '40s'"), &[]);
    make_disks(&[]);

    let script = format!(
        r#"cd '{}'; usr='{}/servers/usr'; libraries=$usr/lib/x86_64-linux-gnu
        ip link set lo up; ip tuntap add lan mode tap; ip address add 192.0.2.1/24 dev lan; ip link set lan up
        serve() {{ exec setpriv --pdeathsig KILL "$@" </dev/null &>>servers.log; }}
        unpacked() {{ serve "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" "$usr/$1" "${{@:2}}"; }}
        serve dnsmasq --no-daemon --no-ping --leasefile-ro --log-facility=- --no-resolv --no-hosts \
            --dhcp-range=192.0.2.100,192.0.2.120 --host-record=ops.example,192.0.2.1 &
        unpacked sbin/nginx -e stderr -p "$PWD" -c nginx.conf &
        printf '%s\n' 'module(load="imudp")' 'input(type="imudp" port="514")' "daemon.err action(type=\"omfile\" file=\"$PWD/errors\")" >rsyslog.conf
        unpacked sbin/rsyslogd -n -i NONE -M "$libraries/rsyslog" -f rsyslog.conf &"#,
        folder().display(),
        products("ci/system/guests/servers.toml").display()
    );
    let mut machine = machine(&["tiny", "updater"], "nvme")
        .set("-kernel", &path("first.img"))
        .set("-netdev", "tap,id=lan,ifname=lan,script=no,downscript=no")
        .also("-device", "virtio-net-pci,netdev=lan,romfile=")
        .in_namespace(&script)
        .heavy()
        .boot()
        .rebooting();
    machine.expect("[updater] the server has no such file");
    sh("ln second.img shop.img");
    machine.expect("hardtack: updater stopped: power-off");
    expect_update(&mut machine, &["second (", "has passed its trial"]);
    expect_update(&mut machine, &["updater sent the image that runs"]);
    let downloads = || sh("grep -c GET requests");
    let (before, polls) = (downloads(), || sh("grep -c HEAD requests").parse::<u32>().unwrap());
    let polled = polls();
    until("three more polls", || polls() >= polled + 3);
    assert_eq!(downloads(), before);

    sh("ln -f distrustful.img shop.img");
    expect_rollback(
        &mut machine,
        "distrustful",
        "hardtack: update: updater is not ready",
        "second",
    );
    assert!(machine.lines().iter().any(|line| line.starts_with("[updater] curl: (60) SSL")));
    expect_update(&mut machine, &["refused from updater: it has failed a trial here"]);
    until("syslog", || sh("cat errors || true").contains("has failed its trial of 3 boots"));
}
