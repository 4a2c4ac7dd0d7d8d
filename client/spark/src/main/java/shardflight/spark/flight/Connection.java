package shardflight.spark.flight;

import com.fasterxml.jackson.databind.JsonNode;
import io.grpc.ManagedChannel;
import io.grpc.netty.NettyChannelBuilder;
import io.netty.channel.ChannelOption;
import java.io.Serializable;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;
import org.apache.arrow.flight.Action;
import org.apache.arrow.flight.CallOption;
import org.apache.arrow.flight.CallOptions;
import org.apache.arrow.flight.Criteria;
import org.apache.arrow.flight.FlightCallHeaders;
import org.apache.arrow.flight.FlightClient;
import org.apache.arrow.flight.FlightDescriptor;
import org.apache.arrow.flight.FlightGrpcUtils;
import org.apache.arrow.flight.FlightInfo;
import org.apache.arrow.flight.FlightRuntimeException;
import org.apache.arrow.flight.HeaderCallOption;
import org.apache.arrow.flight.Result;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.memory.RootAllocator;
import org.apache.arrow.vector.types.pojo.Schema;

/** All that a JVM needs to reach the servers as one user. Channels are shared by the whole JVM. */
public final class Connection implements Serializable {
    public static final BufferAllocator ALLOCATOR = new RootAllocator();

    private static final long serialVersionUID = 1;
    private static final String TLS = "grpc+tls://";
    private static final long AVOID_MILLIS = 30_000;
    // gRPC starts with a window of 1 MiB, which is less than one batch.
    private static final int WINDOW_BYTES = 8 << 20;
    private static final Map<List<Object>, Channel> CHANNELS = new ConcurrentHashMap<>();

    private final String uri;
    private final Credentials credentials;
    final long timeoutSeconds;

    Connection(String uri, Credentials credentials, long timeoutSeconds) {
        this.uri = plain(uri);
        if (!this.uri.matches("grpc(\\+tls)?://[^/@\\s]+:\\d+")) {
            // The value is not repeated: it may hold a password.
            throw new IllegalArgumentException(
                    "The option 'uri' must be grpc://HOST:PORT or grpc+tls://HOST:PORT, "
                            + "the address of `shardflight-server serve`; give credentials as 'user' and 'password'.");
        }
        if (credentials.needTls() && !this.uri.startsWith(TLS)) {
            throw new IllegalArgumentException(
                    "The options 'ca' and 'cert' need a 'uri' that starts with " + TLS + ".");
        }
        this.credentials = credentials;
        this.timeoutSeconds = timeoutSeconds;
    }

    public Schema schema(JsonNode request) {
        return call(
                uri,
                client -> client.getSchema(command(request), options(timeoutSeconds)).getSchema());
    }

    public Plan plan(JsonNode request) {
        return new Plan(
                this,
                call(uri, client -> client.getInfo(command(request), options(timeoutSeconds))));
    }

    /** Every index, alias, data stream, view and collection. */
    public List<String> names() {
        return call(
                uri,
                client -> {
                    List<String> names = new ArrayList<>();
                    client.listFlights(Criteria.ALL, options(timeoutSeconds))
                            .forEach(info -> names.add(info.getDescriptor().getPath().get(0)));
                    return names;
                });
    }

    /** As the server lists it, and {@code index} for several names or one that is not listed. */
    public String kind(String name) {
        List<String> kinds = new ArrayList<>();
        if (!name.contains("*") && !name.contains(",")) {
            Criteria only = new Criteria(name.getBytes(StandardCharsets.UTF_8));
            try {
                for (FlightInfo info : client(uri).listFlights(only, options(timeoutSeconds))) {
                    kinds.add(Json.parse(info.getAppMetadata()).path("kind").asText());
                }
            } catch (FlightRuntimeException error) {
                ShardflightException failure = failure(error, uri);
                if (!failure.isNotFound()) {
                    throw failure;
                }
            }
        }
        return kinds.size() == 1 ? kinds.get(0) : "index";
    }

    /** The index's mapping and settings, or null if there is none of that name. */
    public JsonNode describe(String index) {
        try {
            return action("describe_index", Json.object().put("index", index));
        } catch (ShardflightException failure) {
            if (failure.isNotFound()) {
                return null;
            }
            throw failure;
        }
    }

    public JsonNode action(String name, JsonNode body) {
        return call(
                uri,
                client -> {
                    List<Result> results = new ArrayList<>();
                    client.doAction(new Action(name, Json.bytes(body)), options(timeoutSeconds))
                            .forEachRemaining(results::add);
                    return Json.parse(results.get(0).getBody());
                });
    }

    String uri() {
        return uri;
    }

    <T> T call(String address, Function<FlightClient, T> verb) {
        try {
            return verb.apply(client(address));
        } catch (FlightRuntimeException error) {
            throw failure(error, address);
        }
    }

    ShardflightException failure(FlightRuntimeException error, String address) {
        ShardflightException failure = ShardflightException.of(error, address);
        if (failure.isTransport()) {
            channel(address).grpc.enterIdle(); // or it would refuse calls until its back-off ends
        }
        return failure;
    }

    FlightClient client(String address) {
        return channel(address).client;
    }

    CallOption[] options(long deadlineSeconds) {
        return new CallOption[] {
            headers(new FlightCallHeaders()), CallOptions.timeout(deadlineSeconds, TimeUnit.SECONDS)
        };
    }

    CallOption headers(FlightCallHeaders headers) {
        if (!credentials.authorization.isEmpty()) {
            headers.insert("authorization", credentials.authorization);
        }
        return new HeaderCallOption(headers);
    }

    /**
     * The addresses to try, in order: those advertised that did not fail lately, then the user's.
     */
    Set<String> route(List<String> locations) {
        Set<String> route = new LinkedHashSet<>();
        for (String location : locations) {
            String address = plain(location);
            // Who asked for TLS must not have a password or rows sent without it.
            boolean allowed =
                    address.startsWith(TLS)
                            || address.startsWith("grpc://") && !uri.startsWith(TLS);
            if (allowed && channel(address).avoidUntil <= System.currentTimeMillis()) {
                route.add(address);
            }
        }
        route.add(uri);
        return route;
    }

    void avoid(String address) {
        channel(address).avoidUntil = System.currentTimeMillis() + AVOID_MILLIS;
    }

    static FlightDescriptor command(Object json) {
        return FlightDescriptor.command(Json.bytes(json));
    }

    private static String plain(String address) {
        return address.strip().replaceFirst("^grpc\\+tcp://", "grpc://").replaceFirst("/$", "");
    }

    private Channel channel(String address) {
        return CHANNELS.computeIfAbsent(
                List.of(address, credentials.tlsMaterial()),
                key -> new Channel(address, credentials));
    }

    @Override
    public boolean equals(Object other) {
        return other instanceof Connection && identity().equals(((Connection) other).identity());
    }

    @Override
    public int hashCode() {
        return uri.hashCode();
    }

    private List<Object> identity() {
        return List.of(uri, credentials.authorization, credentials.tlsMaterial());
    }

    private static final class Channel {
        final ManagedChannel grpc;
        final FlightClient client;
        volatile long avoidUntil;

        Channel(String address, Credentials credentials) {
            String place = address.substring(address.indexOf("://") + 3);
            int colon = place.lastIndexOf(':');
            var socket =
                    java.net.InetSocketAddress.createUnresolved(
                            place.substring(0, colon),
                            Integer.parseInt(place.substring(colon + 1)));
            NettyChannelBuilder builder =
                    NettyChannelBuilder.forAddress(socket.getHostString(), socket.getPort())
                            .withOption(ChannelOption.CONNECT_TIMEOUT_MILLIS, 5_000)
                            .initialFlowControlWindow(WINDOW_BYTES)
                            .maxInboundMetadataSize(64 << 10)
                            .maxInboundMessageSize(Integer.MAX_VALUE);
            grpc =
                    (address.startsWith(TLS)
                                    ? builder.sslContext(credentials.tlsContext())
                                    : builder.usePlaintext())
                            .build();
            client = FlightGrpcUtils.createFlightClient(ALLOCATOR, grpc);
        }
    }
}
