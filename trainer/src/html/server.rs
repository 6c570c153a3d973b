//! Serves the viewer and some runs on the loopback interface, to clients that know a random token.
//!
//! The token is the first path segment, so the page's relative URLs carry it. A cookie would be sent to every port of
//! the host, and so to other users' servers.
//!
//! No part of a request ever becomes a path: the addresses are fixed, and the runs go out as a snapshot.

use std::io::Cursor;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result, anyhow};
use constant_time_eq::constant_time_eq;
use tiny_http::{Header, Method, Request, Response};

use super::{EXAMPLE, PAGE, PARTS, SNAPSHOT};

/// Runs that may still be growing.
pub trait Feed: Sync {
    /// Without any, the page opens empty.
    fn has_paths(&self) -> bool;

    /// Changes whenever the snapshot would, and is far cheaper.
    fn version(&self) -> u64;

    fn snapshot(&self) -> Result<Vec<u8>>;
}

pub struct Server {
    http: tiny_http::Server,
    address: SocketAddr,
    token: String,
}

type Reply = Response<Cursor<Vec<u8>>>;

impl Server {
    /// Port 0 takes any that is free.
    pub fn bind(port: u16) -> Result<Self> {
        let http = tiny_http::Server::http((Ipv4Addr::LOCALHOST, port))
            .map_err(|why| anyhow!("cannot listen on port {port}: {why}; choose another with --port"))?;
        let address = http.server_addr().to_ip().context("the server has no address")?;
        let mut random_bytes = [0; 16];
        getrandom::fill(&mut random_bytes).map_err(|error| anyhow!("cannot generate an access token: {error}"))?;
        Ok(Self { http, address, token: format!("{:032x}", u128::from_le_bytes(random_bytes)) })
    }

    /// The URL of the page, with the access token.
    pub fn format_url(&self) -> String {
        format!("http://{}/{}/", self.address, self.token)
    }

    /// Answers until the process is stopped.
    pub fn serve(&self, feed: &impl Feed) {
        std::thread::scope(|threads| {
            for request in self.http.incoming_requests() {
                threads.spawn(move || {
                    let reply =
                        answer(&request, &self.token, feed).unwrap_or_else(|error| refusal(500, &format!("{error:#}")));
                    let reply = with(reply, &[("Cache-Control", "no-cache"), ("X-Content-Type-Options", "nosniff")]);
                    // A browser may close its tab at any time.
                    let _ = request.respond(reply.with_chunked_threshold(usize::MAX));
                });
            }
        });
    }
}

fn answer(request: &Request, token: &str, feed: &impl Feed) -> Result<Reply> {
    if !is_addressed_to_us(request) {
        return Ok(refusal(403, "this server answers only for 127.0.0.1 and localhost"));
    }
    if !matches!(request.method(), Method::Get | Method::Head) {
        return Ok(refusal(405, "this server only reads"));
    }
    let file = |content, media_type| with(Response::from_data(content), &[("Content-Type", media_type)]);
    let (path, query) = request.url().split_once('?').unwrap_or((request.url(), ""));
    let Some(path) = strip_token(path, token) else {
        return Ok(refusal(403, "the access token is missing or wrong; open the URL that `trainer view` printed"));
    };
    Ok(match path.strip_prefix('/') {
        None if path.is_empty() => with(refusal(302, ""), &[("Location", &format!("{token}/"))]),
        Some("") if query.is_empty() && feed.has_paths() => {
            with(refusal(302, ""), &[("Location", &format!("?snapshot={SNAPSHOT}&follow"))])
        }
        Some("") => file(PAGE.content()?, PAGE.media_type),
        Some(SNAPSHOT) => {
            let version = format!("\"{:x}\"", feed.version());
            let content = if *request.method() == Method::Get { feed.snapshot()? } else { Vec::new() };
            with(file(content, "application/octet-stream"), &[("ETag", &version)])
        }
        name => match PARTS.iter().chain(&EXAMPLE).find(|part| Some(part.name) == name) {
            Some(part) => file(part.content()?, part.media_type),
            None => refusal(404, "not found"),
        },
    })
}

/// The rest of `path` after `/TOKEN`. The comparison takes constant time, so timing reveals no prefix of the token.
fn strip_token<'a>(path: &'a str, token: &str) -> Option<&'a str> {
    let (actual, rest) = path.strip_prefix('/')?.split_at_checked(token.len())?;
    constant_time_eq(actual.as_bytes(), token.as_bytes()).then_some(rest)
}

/// A web page can point its own name at 127.0.0.1, but its requests then carry that name.
/// Any port will do, since a tunnel may have changed it.
fn is_addressed_to_us(request: &Request) -> bool {
    let host = request.headers().iter().find(|header| header.field.equiv("Host")).map(|header| header.value.as_str());
    let name = host.map(|host| host.rsplit_once(':').map_or(host, |(name, _)| name));
    name.is_some_and(|name| name == "127.0.0.1" || name.eq_ignore_ascii_case("localhost"))
}

fn refusal(status: u16, why: &str) -> Reply {
    Response::from_string(why).with_status_code(status)
}

fn with(reply: Reply, headers: &[(&str, &str)]) -> Reply {
    headers.iter().filter_map(|&(name, value)| Header::from_bytes(name, value).ok()).fold(reply, Response::with_header)
}
