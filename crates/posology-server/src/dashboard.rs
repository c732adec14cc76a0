//! The dashboard, and the calibration report's page. Their files are compiled in.

use axum::Router;
use axum::http::header;
use axum::routing::get;
use include_dir::{Dir, include_dir};
use posology_lab::Profile;
use serde_json::{Map, Value, json};

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/dashboard");

/// All that the report needs is in these.
const REPORT_FOLDERS: [&str; 2] = ["common", "report"];

/// The page may load and call only this server, and no string can become markup or code.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

/// A route for each file. None holds a user's data, so none needs the API key.
pub(crate) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    files(&FILES).into_iter().fold(Router::new(), |router, (path, text)| {
        let Some(content_type) = content_type(path) else { return router };
        let headers = [
            (header::CONTENT_TYPE, content_type),
            (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            // Another version of the binary may take this port.
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(&format!("/{}", path.trim_end_matches("index.html")), get((headers, text)))
    })
}

/// The path under `dashboard/` and the text of each file in a folder, at any depth.
fn files(folder: &'static Dir) -> Vec<(&'static str, &'static str)> {
    let own = folder.files().filter_map(|file| Some((file.path().to_str()?, file.contents_utf8()?)));
    own.chain(folder.dirs().flat_map(files)).collect()
}

/// `None` for what the page does not load, such as type declarations and the report's template.
fn content_type(path: &str) -> Option<&'static str> {
    match path.rsplit_once('.')? {
        ("index", "html") => Some("text/html; charset=utf-8"),
        (_, "css") => Some("text/css; charset=utf-8"),
        (_, "svg") => Some("image/svg+xml"),
        (_, "js") => Some("text/javascript; charset=utf-8"),
        _ => None,
    }
}

/// One HTML file that plots a profile, and needs nothing beside it.
pub fn report_page(profile: &Profile) -> String {
    let report: Vec<_> = REPORT_FOLDERS.iter().filter_map(|folder| FILES.get_dir(folder)).flat_map(files).collect();
    let of_kind = |extension| report.iter().filter(move |(path, _)| path.ends_with(extension));
    let styles: String = of_kind(".css").map(|&(_, text)| text).collect();
    let imports: Map<_, _> = of_kind(".js").map(|&(path, text)| (path.into(), module_url(path, text).into())).collect();
    let embedded = [
        format!("<style>{styles}</style>"),
        json_script(r#"type="importmap""#, &json!({"imports": imports})),
        json_script(r#"type="application/json" id="profile""#, &json!(profile)),
    ];
    include_str!("../dashboard/report/page.html").replace("<!-- embedded -->", &embedded.join("\n"))
}

/// A data URL has no folder, so the module's relative imports become keys of the import map.
fn module_url(path: &str, source: &str) -> String {
    let folder = path.split('/').next().unwrap_or_default();
    let source = source.replace("from \"./", &format!("from \"{folder}/")).replace("from \"../", "from \"");
    format!("data:text/javascript,{}", source.replace('%', "%25").replace('#', "%23").replace('\n', "%0A"))
}

/// With no `<` left in it, the data can neither close its tag nor open a comment.
fn json_script(attributes: &str, data: &Value) -> String {
    format!("<script {attributes}>{}</script>", data.to_string().replace('<', "\\u003c"))
}
