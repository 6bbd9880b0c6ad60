"""In a worker: follows, stops and undoes what the culprits of a replay do."""
