"""Files as people save them, as Arrow. It imports nothing else of the client's but its errors."""
