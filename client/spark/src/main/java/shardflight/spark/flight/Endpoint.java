package shardflight.spark.flight;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.Serializable;
import org.apache.arrow.flight.FlightEndpoint;

/** One independently readable part of a plan. */
public final class Endpoint implements Serializable {
    private static final long serialVersionUID = 1;

    final byte[] ticket;
    final String[] locations;
    public final String[] hosts;

    /** Equal in two plans where both stand for the same shard. */
    public final String identity;

    public final boolean isWholeShard;

    Endpoint(FlightEndpoint endpoint) {
        JsonNode metadata = Json.parse(endpoint.getAppMetadata());
        ticket = endpoint.getTicket().getBytes();
        locations =
                endpoint.getLocations().stream()
                        .map(each -> each.getUri().toString())
                        .toArray(String[]::new);
        hosts = Json.strings(metadata.path("hosts")).toArray(String[]::new);
        identity =
                metadata.path("index") + "/" + metadata.path("uuid") + "/" + metadata.path("shard");
        isWholeShard = metadata.hasNonNull("shard") && !metadata.hasNonNull("part");
    }
}
