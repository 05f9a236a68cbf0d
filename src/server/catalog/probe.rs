//! Asks questions that open a user's table, without waiting for its lock.

use super::query::open_impatient;
use crate::Error;
use crate::connect::Connection;
use crate::server::handle::Server;

/// One round trip asks this many questions, and holds the locks of that many tables.
const BATCH: usize = 50;
/// A backend keeps what it has learnt of each table, so a new one takes over after this many.
const PER_SESSION: usize = 5000;

/// Runs queries that each return one value. The answer is `None` where the server refused one.
pub async fn ask_each(server: &Server, queries: &[String]) -> Result<Vec<Option<String>>, Error> {
    let mut answers = Vec::new();
    for share in queries.chunks(PER_SESSION) {
        let mut connection = open_impatient(server).await?;
        for batch in share.chunks(BATCH) {
            if let Some(all) = ask(&mut connection, batch).await? {
                answers.extend(all);
                continue;
            }
            for query in batch.chunks(1) {
                let answer = ask(&mut connection, query).await?;
                answers.extend(answer.unwrap_or(vec![None]));
            }
        }
        connection.close();
    }
    Ok(answers)
}

/// Returns an answer to each query, or `None` if the server refused any.
async fn ask(
    connection: &mut Connection,
    queries: &[String],
) -> Result<Option<Vec<Option<String>>>, Error> {
    let rows = match connection.query(&queries.join("; ")).await {
        Ok(rows) if rows.len() == queries.len() => rows,
        Ok(_) => return Ok(None),
        Err(error) if error.leaves_session_ready() => return Ok(None),
        Err(error) => return Err(error),
    };
    let answers: Result<_, _> = rows.iter().map(|row| row.optional(0)).collect();
    answers.map(Some)
}
