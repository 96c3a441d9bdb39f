//! A closed LAN with a real dnsmasq, rsyslog and chrony, all at 192.0.2.1 and `ops.example`. It boots
//! machines from what `hardtack netboot` has put in the folder `tftp`.

use std::fs;

use hardtack_system_tests::{Qemu, folder, products, until};

pub const MAC: &str = "52:54:00:00:00:17";

/// rsyslog also writes down what comes to StatsD's port, as it is.
const RSYSLOG: &str = r#"module(load="imudp")
template(name="parsed" type="string" string="%hostname% %syslogfacility-text%.%syslogseverity-text% %app-name%: %msg%\n")
template(name="raw" type="string" string="%rawmsg%\n")
global(parser.escapeControlCharactersOnReceive="off")
ruleset(name="syslog") { action(type="omfile" file="FOLDER/syslog" template="parsed") }
ruleset(name="statsd") { action(type="omfile" file="FOLDER/statsd" template="raw") }
input(type="imudp" port="514" ruleset="syslog")
input(type="imudp" port="8125" ruleset="statsd")
action(type="omfile" file="/dev/null")"#;

/// Plugs the machine in, with a NIC of this `mac`. `more` is a script that may start more servers.
pub fn plug(qemu: Qemu, mac: &str, more: &str) -> Qemu {
    let (here, servers) = (folder(), products("ci/system/guests/servers.toml").join("servers"));
    fs::write(here.join("rsyslog.conf"), RSYSLOG.replace("FOLDER", here.to_str().unwrap()))
        .unwrap();
    let script = format!(
        r#"cd '{}'; usr='{}/usr'; libraries=$usr/lib/x86_64-linux-gnu
        ip link set lo up; ip tuntap add lan mode tap; ip address add 192.0.2.1/24 dev lan; ip link set lan up
        serve() {{ exec setpriv --pdeathsig KILL "$@" </dev/null &>>servers.log; }}
        unpacked() {{ serve "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" "$usr/$1" "${{@:2}}"; }}
        echo $$ >lan.pid; mkdir -p tftp
        serve dnsmasq --no-daemon --no-ping --leasefile-ro --log-facility=- --no-resolv --no-hosts \
            '--conf-dir=tftp,*.dnsmasq' \
            --dhcp-range=192.0.2.100,192.0.2.120 --dhcp-option=option:ntp-server,192.0.2.1 \
            --host-record=ops.example,192.0.2.1 --cname=logs.example,ops.example &
        unpacked sbin/rsyslogd -n -i NONE -M "$libraries/rsyslog" -f rsyslog.conf &
        rm -f chrony.pid
        unpacked sbin/chronyd -d -x -u root 'local stratum 3' allow 'cmdport 0' 'bindcmdaddress /' "pidfile $PWD/chrony.pid" &
        {more}
        for port in 53 67 123 514 8125; do
            timeout 60 sh -c "until ss -Hlun sport = $port | grep -q .; do sleep 0.1; done"
        done"#,
        here.display(),
        servers.display()
    );
    qemu.set("-netdev", "tap,id=lan,ifname=lan,script=no,downscript=no")
        .also("-device", &format!("virtio-net-pci,netdev=lan,mac={mac},id=nic"))
        .in_namespace(&script)
}

/// The start of a command that runs on the LAN of the machine that was last plugged in.
pub fn enter() -> String {
    let pid = fs::read_to_string(folder().join("lan.pid")).unwrap();
    format!("nsenter --target {} --user --net --preserve-credentials", pid.trim())
}

/// Waits until each of `texts` is in a line of a server's `file`, such as "syslog" or "statsd".
#[track_caller]
pub fn expect(file: &str, texts: &[&str]) {
    let read =
        || String::from_utf8_lossy(&fs::read(folder().join(file)).unwrap_or_default()).into_owned();
    texts.iter().for_each(|text| until(&format!("`{text}` in {file}"), || read().contains(text)));
}
