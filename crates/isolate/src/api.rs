//! Answers the HTTP requests of one principal.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use cloister_policy::{GuestPath, Name};
use cloister_wire::{
    Action, FAILED_HEADER, Listed, Listing, ROUND_HEADER, Refusal, Route, archive, refuse_web_pages,
};
use http_body_util::{Either, Full};
use hyper::{
    Request, StatusCode,
    body::Incoming,
    header::{CONNECTION, CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS},
};
use serde::Serialize;

use crate::{
    computation::Found,
    download::{Download, file_size},
    instance::{Instance, off_thread, unavailable},
    upload,
};

/// How long the rest of a refused upload is read, so that the refusal is not lost to a reset.
const LINGER: Duration = Duration::from_secs(5);

pub(crate) type Response = hyper::Response<Either<Full<Bytes>, Download>>;

pub(crate) async fn respond(
    instance: Arc<Instance>,
    principal: Name,
    request: Request<Incoming>,
) -> Response {
    let (head, mut body) = request.into_parts();
    let route = refuse_web_pages(|name| head.headers.get(name).map(HeaderValue::as_bytes))
        .and_then(|()| Route::parse(head.method.as_str(), head.uri.path(), head.uri.query()));
    let answer = match route {
        Ok(route) => answer(instance, principal, route, &mut body).await,
        Err(refusal) => Err(refusal),
    };
    let mut response = answer.unwrap_or_else(|refusal| {
        let mut response = refuse(&refusal);
        if head.method == hyper::Method::PUT {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            tokio::spawn(tokio::time::timeout(LINGER, async move {
                while let Ok(Some(_)) = upload::next_chunk(&mut body).await {}
            }));
        }
        response
    });
    // A browser must not take a guest's file for a page.
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

pub(crate) fn refuse(refusal: &Refusal) -> Response {
    let mut response = json(refusal);
    *response.status_mut() =
        StatusCode::from_u16(refusal.status()).unwrap_or(StatusCode::BAD_REQUEST);
    response
}

async fn answer(
    instance: Arc<Instance>,
    principal: Name,
    route: Route,
    body: &mut Incoming,
) -> Result<Response, Refusal> {
    let computation = &instance.computation;
    match route {
        Route::Status => {
            let mut status = computation.lock().status(&principal);
            for program in status
                .programs
                .iter_mut()
                .filter(|it| instance.policy.may_see_outcome(&principal, &it.name))
            {
                program.outcome = program
                    .outcome
                    .take()
                    .or_else(|| instance.services.last_failure(&program.name));
            }
            off_thread(move || instance.stores().check().map(|()| json(&status))).await?
        }
        Route::Put { path } => Ok(json(&instance.put(&principal, &path, body).await?)),
        Route::Exec { program } => Ok(json(&instance.exec(principal, program).await?)),
        Route::Run { program, round } => {
            let run = computation.lock().run(&program, round)?;
            Ok(json(&run.as_seen_by(&principal, &instance.policy)))
        }
        Route::List { path, round } => {
            let found = computation.lock().find(&principal, Action::List, &path, round)?;
            off_thread(move || list(&instance, &found, path)).await?
        }
        Route::Get { path, round } => {
            let found = computation.lock().find(&principal, Action::Get, &path, round)?;
            off_thread(move || get(&instance, found, path)).await?
        }
    }
}

fn list(instance: &Instance, found: &Found, path: GuestPath) -> Result<Response, Refusal> {
    let mut files = found.files(instance)?.0;
    if files.remove(&path.to_directory()).is_none() && files.is_empty() && path != GuestPath::root()
    {
        return Err(Refusal::NotFound { path });
    }
    let entries = files.into_iter().map(|(path, file)| Listed { path, size: file_size(&file) });
    Ok(json(&Listing { round: found.round, entries: entries.collect() }))
}

fn get(instance: &Instance, found: Found, path: GuestPath) -> Result<Response, Refusal> {
    let mut files = found.files(instance)?;
    let (media_type, download) = match files.0.pop_first() {
        None => return Err(Refusal::NotFound { path }),
        Some((_, Some((size, node)))) => ("application/octet-stream", Download::file(size, node)),
        Some((_, None)) => (archive::MEDIA_TYPE, Download::directory(files)),
    };
    let download = if instance.policy.stores.is_empty() {
        download
    } else {
        download.while_fresh(found.freshness)
    };
    let mut response = hyper::Response::builder()
        .header(CONTENT_TYPE, media_type)
        .header(ROUND_HEADER, found.round);
    if let Some(program) = &found.failed {
        response = response.header(FAILED_HEADER, program.as_str());
    }
    response.body(Either::Right(download)).map_err(unavailable)
}

fn json(value: &impl Serialize) -> Response {
    let body = serde_json::to_vec(value).expect("answers have no maps");
    let mut response = Response::new(Either::Left(body.into()));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
