//! A simulated LAN for a NIC: a router with DHCP and DNS, and a server behind it, on a Unix socket.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddrV4, TcpListener};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;
use std::{process, thread};

use hardtack_system_tests::Qemu;
use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::phy::{self, DeviceCapabilities};
use smoltcp::socket::{icmp, tcp, udp};
use smoltcp::time::Instant;
use smoltcp::wire::{EthernetAddress, IpCidr};

use crate::fragments::{self, Reassembly};
use crate::services::{self, Record};

/// All are from the ranges for documentation.
pub const ROUTER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
pub const ROUTER6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1);
const PING_ID: u16 = 7;
const EXPECT_TIMEOUT: Duration = Duration::from_mins(3);
/// How long the stack waits for an event when smoltcp has no timer running.
const IDLE_TIMEOUT: Duration = Duration::from_mins(3);

#[derive(Clone, Copy)]
pub struct Settings {
    /// The server's address, which DNS gives for `files.example`.
    pub server: Ipv4Addr,
    /// Frames without this tag are ignored.
    pub vlan: Option<u16>,
    /// The prefix length of the leases, whose addresses start at 192.0.2.100.
    pub prefix: u8,
    pub lease_seconds: u32,
    /// The link's MTU, which DHCP leases then include. The server's own MTU is far larger.
    pub mtu: Option<u16>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            server: Ipv4Addr::new(198, 51, 100, 7),
            vlan: None,
            prefix: 24,
            lease_seconds: 3600,
            mtu: None,
        }
    }
}

enum Event {
    Frame(Vec<u8>),
    Connect(SocketAddrV4, UnixStream),
    /// Data to send on a connection. An empty vector closes it.
    Bytes(SocketHandle, Vec<u8>),
    Datagram(SocketAddrV4, Vec<u8>),
    Ping(Ipv4Addr, usize),
    Unplugged,
}

#[derive(Clone)]
pub struct Lan {
    socket: String,
    events: Sender<Event>,
    record: Arc<(Mutex<Record>, Condvar)>,
}

impl Lan {
    /// Starts a LAN that serves the first machine to connect, until that machine exits.
    pub fn new(settings: Settings) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let socket =
            format!("hardtack-lan-{}-{}", process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let listener =
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(&socket).unwrap()).unwrap();
        let (events, inbox) = mpsc::channel();
        let lan = Self { socket, events, record: Arc::default() };
        let this = lan.clone();
        thread::spawn(move || {
            let (link, _) = listener.accept().unwrap();
            let (mut reader, events) = (link.try_clone().unwrap(), this.events.clone());
            thread::spawn(move || {
                while read_frame(&mut reader)
                    .is_ok_and(|frame| events.send(Event::Frame(frame)).is_ok())
                {}
                events.send(Event::Unplugged)
            });
            Stack::new(this, settings, link).run(&inbox);
        });
        lan
    }

    /// Gives the machine the NIC `device` on this LAN. The monitor knows its link as `id`.
    pub fn plug(&self, qemu: Qemu, id: &str, device: &str) -> Qemu {
        let socket = format!("addr.type=unix,addr.abstract=on,addr.path={}", self.socket);
        qemu.also("-netdev", &format!("stream,id={id},server=off,{socket}"))
            .also("-device", &format!("{device},netdev={id},romfile="))
    }

    /// Returns a port on loopback that leads to `to`, for real programs.
    pub fn expose(&self, to: SocketAddrV4) -> u16 {
        let (listener, events) = (TcpListener::bind("127.0.0.1:0").unwrap(), self.events.clone());
        let port = listener.local_addr().unwrap().port();
        thread::spawn(move || {
            for client in listener.incoming().map_while(Result::ok) {
                let (ours, theirs) = UnixStream::pair().unwrap();
                events.send(Event::Connect(to, theirs)).unwrap();
                let (from, into) = (client.try_clone().unwrap(), ours.try_clone().unwrap());
                thread::spawn(move || {
                    io::copy(&mut &from, &mut &into).and(into.shutdown(Shutdown::Write))
                });
                thread::spawn(move || {
                    io::copy(&mut &ours, &mut &client).and(client.shutdown(Shutdown::Write))
                });
            }
        });
        port
    }

    /// Sends a datagram.
    pub fn send(&self, to: SocketAddrV4, bytes: &[u8]) {
        self.events.send(Event::Datagram(to, bytes.into())).unwrap();
    }

    /// Sends an echo request with `len` bytes of data.
    pub fn ping(&self, to: Ipv4Addr, len: usize) {
        self.events.send(Event::Ping(to, len)).unwrap();
    }

    #[track_caller]
    pub fn expect<T>(&self, what: &str, found: impl Fn(&Record) -> Option<T>) -> T {
        let (record, changed) = &*self.record;
        let waited = changed
            .wait_timeout_while(record.lock().unwrap(), EXPECT_TIMEOUT, |r| found(r).is_none());
        found(&waited.unwrap().0).unwrap_or_else(|| panic!("timed out waiting for {what}"))
    }

    /// Reads or changes the record, and wakes any thread that waits in [`expect`](Self::expect).
    pub fn with_record<T>(&self, change: impl FnOnce(&mut Record) -> T) -> T {
        let result = change(&mut self.record.0.lock().unwrap());
        self.record.1.notify_all();
        result
    }
}

/// QEMU puts a length before each frame.
fn read_frame(link: &mut UnixStream) -> io::Result<Vec<u8>> {
    let mut len = [0; 4];
    link.read_exact(&mut len)?;
    let mut frame = vec![0; u32::from_be_bytes(len) as usize];
    link.read_exact(&mut frame).map(|()| frame)
}

struct Link {
    stream: UnixStream,
    tag: Vec<u8>,
    mtu: Option<u16>,
    sent: u16,
    reassembly: Reassembly,
    arrived: VecDeque<Vec<u8>>,
}

impl Link {
    fn mtu(&self) -> usize {
        self.mtu.unwrap_or(1500).into()
    }
}

struct Frame(Vec<u8>);

impl phy::RxToken for Frame {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(&self.0)
    }
}

impl phy::TxToken for &mut Link {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        let mut frame = vec![0; len];
        let result = write(&mut frame);
        self.sent = self.sent.wrapping_add(1);
        for mut frame in fragments::split(frame, self.sent, self.mtu()) {
            frame.resize(frame.len().max(60), 0);
            let len = u32::try_from(frame.len() + self.tag.len()).unwrap().to_be_bytes();
            let _machine_has_ended =
                self.stream.write_all(&[&len, &frame[..12], &self.tag, &frame[12..]].concat());
        }
        result
    }
}

impl phy::Device for Link {
    type RxToken<'a> = Frame;
    type TxToken<'a> = &'a mut Self;

    fn receive(&mut self, _: Instant) -> Option<(Frame, &mut Self)> {
        Some((Frame(self.arrived.pop_front()?), self))
    }

    fn transmit(&mut self, _: Instant) -> Option<&mut Self> {
        Some(self)
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.max_transmission_unit = if self.mtu.is_some() { 9014 } else { 1514 };
        capabilities
    }
}

/// A TCP socket of smoltcp's, and the stream at whose other end a thread uses it.
struct Connection {
    handle: SocketHandle,
    stream: UnixStream,
    unsent: VecDeque<u8>,
    is_ending: bool,
}

struct Stack {
    lan: Lan,
    settings: Settings,
    link: Link,
    interface: Interface,
    sockets: SocketSet<'static>,
    ports: Vec<SocketHandle>,
    pings: SocketHandle,
    listeners: [SocketHandle; services::TCP_SERVICES.len()],
    connections: Vec<Connection>,
}

fn tcp_socket() -> tcp::Socket<'static> {
    let [receive, send] = [(); 2].map(|()| tcp::SocketBuffer::new(vec![0; 1 << 17]));
    let mut socket = tcp::Socket::new(receive, send);
    socket.set_congestion_control(tcp::CongestionControl::Reno);
    socket
}

fn listen(sockets: &mut SocketSet<'static>, port: u16) -> SocketHandle {
    let mut socket = tcp_socket();
    socket.listen(port).unwrap();
    sockets.add(socket)
}

impl Stack {
    fn new(lan: Lan, settings: Settings, stream: UnixStream) -> Self {
        let tag = settings
            .vlan
            .iter()
            .flat_map(|vlan| [[0x81, 0], vlan.to_be_bytes()])
            .flatten()
            .collect();
        let (sent, reassembly, arrived) = Default::default();
        let mut link = Link { stream, tag, mtu: settings.mtu, sent, reassembly, arrived };
        let config = Config::new(EthernetAddress([0x52, 0x55, 0, 0, 0, 1]).into());
        let mut interface = Interface::new(config, &mut link, Instant::now());
        interface.update_ip_addrs(|addresses| {
            let own = [(ROUTER.into(), 24), (settings.server.into(), 32), (ROUTER6.into(), 64)];
            addresses.extend(own.map(|(address, prefix)| IpCidr::new(address, prefix)));
        });
        let mut sockets = SocketSet::new(Vec::new());
        let bind = |port| {
            let buffer =
                || udp::PacketBuffer::new(vec![udp::PacketMetadata::EMPTY; 1024], vec![0; 1 << 18]);
            let mut socket = udp::Socket::new(buffer(), buffer());
            socket.bind(port).unwrap();
            sockets.add(socket)
        };
        let ports = services::UDP_PORTS.map(bind).into();
        let listeners = services::TCP_SERVICES.map(|(port, _)| listen(&mut sockets, port));
        let buffer =
            || icmp::PacketBuffer::new(vec![icmp::PacketMetadata::EMPTY], vec![0; 1 << 16]);
        let mut socket = icmp::Socket::new(buffer(), buffer());
        socket.bind(icmp::Endpoint::Ident(PING_ID)).unwrap();
        let (pings, connections) = (sockets.add(socket), Vec::new());
        Self { lan, settings, link, interface, sockets, ports, pings, listeners, connections }
    }

    fn run(mut self, inbox: &Receiver<Event>) {
        loop {
            let delay = self.interface.poll_delay(Instant::now(), &self.sockets);
            match inbox.recv_timeout(delay.map_or(IDLE_TIMEOUT, Into::into)) {
                Ok(Event::Unplugged) => return,
                Ok(event) => self.handle(event),
                Err(_) => {}
            }
            self.interface.poll(Instant::now(), &mut self.link, &mut self.sockets);
            self.serve_datagrams();
            self.serve_streams();
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Frame(mut frame) => {
                assert!(
                    frame.len() <= 14 + self.link.mtu() + self.link.tag.len(),
                    "a frame of {} bytes",
                    frame.len()
                );
                if frame[12..].starts_with(&self.link.tag) {
                    frame.drain(12..12 + self.link.tag.len());
                    self.lan.with_record(|record| {
                        record.sources.insert(frame[6..12].try_into().unwrap())
                    });
                    self.link.arrived.extend(self.link.reassembly.add(frame));
                }
            }
            Event::Connect(to, stream) => {
                let (mut socket, port) =
                    (tcp_socket(), 40_000 + u16::try_from(self.connections.len()).unwrap());
                socket.connect(self.interface.context(), to, (self.settings.server, port)).unwrap();
                let handle = self.sockets.add(socket);
                self.adopt(handle, stream);
            }
            Event::Bytes(handle, bytes) => {
                let connection = self.connections.iter_mut().find(|c| c.handle == handle).unwrap();
                connection.is_ending = bytes.is_empty();
                connection.unsent.extend(bytes);
            }
            Event::Datagram(to, bytes) => {
                self.sockets.get_mut::<udp::Socket>(self.ports[0]).send_slice(&bytes, to).unwrap()
            }
            Event::Ping(to, len) => {
                let request =
                    [&[8, 0, 0, 0][..], &PING_ID.to_be_bytes(), &vec![0; 2 + len]].concat();
                let socket = self.sockets.get_mut::<icmp::Socket>(self.pings);
                socket.send_slice(&request, to.into()).unwrap();
            }
            Event::Unplugged => {}
        }
    }

    fn adopt(&mut self, handle: SocketHandle, stream: UnixStream) {
        let (mut reader, events) = (stream.try_clone().unwrap(), self.lan.events.clone());
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(len @ 1..) = reader.read(&mut buffer) {
                let _lan_has_ended = events.send(Event::Bytes(handle, buffer[..len].into()));
            }
            events.send(Event::Bytes(handle, Vec::new()))
        });
        self.connections.push(Connection {
            handle,
            stream,
            unsent: VecDeque::new(),
            is_ending: false,
        });
    }

    fn serve_datagrams(&mut self) {
        if let Ok(([0, _, _, _, _, _, _, _, data @ ..], _)) =
            self.sockets.get_mut::<icmp::Socket>(self.pings).recv()
        {
            self.lan.with_record(|record| record.echoes.push(data.len()));
        }
        for &handle in &self.ports {
            let socket = self.sockets.get_mut::<udp::Socket>(handle);
            let port = socket.endpoint().port;
            while let Ok((bytes, from)) = socket.recv() {
                let answer = self.lan.with_record(|record| {
                    services::answer(port, bytes, from, self.settings, record)
                });
                answer.inspect(|(bytes, to)| socket.send_slice(bytes, *to).unwrap());
            }
        }
    }

    fn serve_streams(&mut self) {
        for (nth, (port, serve)) in services::TCP_SERVICES.into_iter().enumerate() {
            let listener = self.listeners[nth];
            if let Some(client) = self.sockets.get::<tcp::Socket>(listener).remote_endpoint() {
                let ((ours, theirs), lan) = (UnixStream::pair().unwrap(), self.lan.clone());
                self.lan.with_record(|record| record.clients.push(client.addr.to_string()));
                thread::spawn(move || serve(theirs, &lan));
                self.adopt(listener, ours);
                self.listeners[nth] = listen(&mut self.sockets, port);
            }
        }
        for Connection { handle, stream, unsent, is_ending } in &mut self.connections {
            let socket = self.sockets.get_mut::<tcp::Socket>(*handle);
            while socket.can_recv() {
                let _reader_has_left = socket.recv(|bytes| (bytes.len(), stream.write_all(bytes)));
            }
            if !socket.may_recv()
                && !matches!(socket.state(), tcp::State::SynSent | tcp::State::SynReceived)
            {
                let _already = stream.shutdown(Shutdown::Write);
            }
            if let Ok(sent) = socket.send_slice(unsent.make_contiguous()) {
                unsent.drain(..sent);
                if *is_ending && unsent.is_empty() {
                    socket.close();
                }
            }
        }
    }
}
