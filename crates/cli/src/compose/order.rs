//! Dependencies between services, as the guests' `after` and `ready`.

use indexmap::{IndexMap, IndexSet};
use miette::Result;

use super::field::Field;
use super::render::Toml;

/// A guest that never prints its `ready` text holds the others back until it has stopped for good.
const NEVER_PRINTED: &str = "(never ready: the others wait for its exit)";

/// What a service's dependents wait for, from the earliest event to the latest.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Condition {
    #[default]
    Started,
    Healthy,
    Completed,
}

/// One service's place in the order.
#[derive(Default)]
pub struct Order<'a> {
    after: IndexSet<&'a str>,
    /// Optional dependencies on services that do not start.
    absent: Vec<Field<'a>>,
    /// The latest event of this service's that another waits for.
    awaited: Condition,
}

struct Dependency<'a> {
    field: Field<'a>,
    name: String,
    condition: Condition,
    is_required: bool,
}

pub fn read<'a>(services: &IndexMap<&'a str, Field<'a>>) -> Result<IndexMap<&'a str, Order<'a>>> {
    let mut orders = IndexMap::from_iter(services.keys().map(|&name| (name, Order::default())));
    for (&own, service) in services {
        for Dependency { field, name, condition, is_required } in dependencies(service)? {
            let Some((&name, _)) = services.get_key_value(name.as_str()) else {
                if is_required {
                    let cause = format!("names {name:?}, which is not a service that starts");
                    return Err(field.error(cause, "check its spelling and its `profiles`"));
                }
                orders[own].absent.push(field);
                continue;
            };
            if waits_for(&orders, name, own) {
                let cause = format!("goes in a circle: {name} waits for {own}");
                return Err(field.error(cause, "remove one of the dependencies"));
            }
            orders[own].after.insert(name);
            orders[name].awaited = orders[name].awaited.max(condition);
        }
    }
    Ok(orders)
}

fn dependencies<'a>(service: &Field<'a>) -> Result<Vec<Dependency<'a>>> {
    let plain =
        |field, name| Dependency { field, name, condition: Condition::Started, is_required: true };
    let mut all = Vec::new();
    for item in service.list("depends_on")? {
        if !item.is_map() {
            all.push(plain(item.clone(), item.text()?));
            continue;
        }
        for (name, field) in item.entries()? {
            let condition = match field.text_of("condition")?.as_deref() {
                None | Some("service_started") => Condition::Started,
                Some("service_healthy") => Condition::Healthy,
                Some("service_completed_successfully") => Condition::Completed,
                Some(other) => {
                    let remedy =
                        "write service_started, service_healthy or service_completed_successfully";
                    return Err(field.error(format!("has the condition {other:?}"), remedy));
                }
            };
            let is_required = field.flag("required")?.unwrap_or(true);
            all.push(Dependency { field, name: name.into(), condition, is_required });
        }
    }
    for link in service.list("links")? {
        let name = link.text()?.split(':').next().unwrap_or_default().into();
        all.push(plain(link, name));
    }
    Ok(all)
}

/// Whether `later` is `earlier`, or comes after it through any chain of dependencies.
fn waits_for(orders: &IndexMap<&str, Order>, later: &str, earlier: &str) -> bool {
    let (mut reached, mut visited) = (IndexSet::from([later]), 0);
    while let Some(&name) = reached.get_index(visited) {
        reached.extend(&orders[name].after);
        visited += 1;
    }
    reached.contains(earlier)
}

/// The guest's `after`, with notes on what that loses.
pub fn after(order: &Order, service: &Field) -> Result<Option<Toml>> {
    order.absent.iter().for_each(|field| field.leave_out("that service does not start"));
    for link in service.list("links")? {
        if let Some((name, alias)) = link.text()?.split_once(':').filter(|(a, b)| a != b) {
            link.note(format!("lost the alias {alias}: use the name {name}"));
        }
    }
    Ok(Toml::list(order.after.iter().copied()).unless_empty())
}

/// The guest's `ready`, if another waits for more than its start.
pub fn ready(order: &Order, service: &Field) -> Result<Option<Toml>> {
    match order.awaited {
        Condition::Started => Ok(None),
        Condition::Healthy => healthcheck(service).map(Some),
        Condition::Completed => {
            service
                .note("is awaited until it exits, but its dependents then start even if it failed");
            Ok(Some(NEVER_PRINTED.into()))
        }
    }
}

fn healthcheck(service: &Field) -> Result<Toml> {
    let disabled = || {
        let cause = "has its health check disabled, but another service waits for it to be healthy";
        service.error(cause, "give it a `test`, or wait for service_started")
    };
    if let Some(check) = service.get("healthcheck")?
        && check.flag("disable")? == Some(true)
    {
        return Err(disabled());
    }
    let Some(test) = service.find(&["healthcheck", "test"])? else {
        return Ok(Toml::table([("healthcheck", Toml::Boolean(true))]));
    };
    let words = test.items().iter().map(Field::text).collect::<Result<Vec<_>>>()?;
    let words = Vec::from_iter(words.iter().map(String::as_str));
    let command = match words.as_slice() {
        [script] if !test.is_list() => vec!["/bin/sh", "-c", script],
        ["CMD-SHELL", script @ ..] if !script.is_empty() => [&["/bin/sh", "-c"], script].concat(),
        ["CMD", command @ ..] if !command.is_empty() => command.into(),
        ["NONE", ..] => return Err(disabled()),
        _ => return Err(test.error("is not a command", "write a string, or [CMD, PROGRAM, ...]")),
    };
    Ok(Toml::table([("command", Toml::list(command))]))
}
