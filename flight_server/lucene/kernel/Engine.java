package shardflight;

import java.io.IOException;
import java.net.InetAddress;
import org.apache.lucene.codecs.StoredFieldsReader;
import org.apache.lucene.index.DirectoryReader;
import org.apache.lucene.index.LeafReader;
import org.apache.lucene.search.IndexSearcher;
import org.apache.lucene.search.Query;

/** All that the kernel needs of a search engine. The rest of it knows only Lucene. */
public interface Engine {
    Engine INSTALLED = Installed.engine();

    String decodeId(byte[] stored);

    String formatAddress(InetAddress address);

    /** Returns a stored _source or a snapshot's metadata, in any of the engine's formats and compressions, as JSON. */
    byte[] asJson(byte[] stored) throws IOException;

    /** Whether a document that begins with this byte is in none of SMILE, CBOR and YAML. */
    static boolean isJson(byte first) {
        return first != ':' && (first & 0xE0) != 0xA0 && first != (byte) 0xD9 && first != '-';
    }

    /** Sets up parsers and analyzers, once, before the first model. Of `mapperPlugins`, only field types are taken. */
    void start(String home, String config, String[] plugins, String[] mapperPlugins) throws IOException, ReflectiveOperationException;

    Model model(String settingsJson, String mappingJson) throws IOException;

    /** A mapping with its analyzers, shared by all indexes that are defined alike. */
    interface Model {
        /** Returns a view that queries can search. It owns nothing, so it is never closed. */
        DirectoryReader wrap(DirectoryReader reader, String index, int shard) throws IOException;

        /** Returns the query that a node would build, and throws for what needs a cluster: scripts, lookups, stored shapes. */
        Query toQuery(IndexSearcher searcher, String index, int shard, String dsl, long now, boolean allowExpensive) throws IOException;

        /** Throws if the kernel cannot rebuild this index's documents as a node does. */
        Deriver deriver();
    }

    /** Rebuilds what an index does not store. Each method is for some rising documents, and gives null if they have it stored. */
    interface Deriver {
        Deriver NONE = (leaf, stored, docs) -> null;

        Derived<byte[]> sources(LeafReader leaf, StoredFieldsReader stored, int[] docs) throws IOException;

        default Derived<String> ids(LeafReader leaf, int[] docs) throws IOException {
            return null;
        }
    }

    /** It is asked for each of its documents in turn. */
    interface Derived<T> {
        T of(int doc) throws IOException;
    }
}
